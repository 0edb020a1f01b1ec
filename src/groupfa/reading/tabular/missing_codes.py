"""The numbers that studies write in place of a missing value."""

import numpy as np
import pandas as pd

from groupfa.models.runtime.arrays import Floats

NINES = np.array([999, 9999, 99999, 999999, 9999999])
CODES = np.concatenate([NINES, -NINES, [-1, -4, -9, -88, -99, -777, -888]])
_SHORT_CODES = np.array([9, 77, 88, 97, 98, 99])  # also ordinary values, so codes only when rare
CANDIDATE_CODES = np.concatenate([CODES, _SHORT_CODES, [-8, -7, 777, 888, 997, 998]])
_MAX_SHORT_CODE_SHARE = 0.15


def find_missing_codes(values: Floats) -> list[float]:
    """Return the conventional codes that lie apart from the other values, as 9 from 0 and 1."""
    is_candidate = np.isin(values, CANDIDATE_CODES)
    others = values[~is_candidate & ~np.isnan(values)]
    if not (is_candidate.any() and len(others)):
        return []
    candidates, counts = np.unique(values[is_candidate], return_counts=True)
    is_above = (candidates > 2 * others.max() + 2) & (others.max() > 0)
    is_above &= ~np.isin(candidates, _SHORT_CODES) | (counts < _MAX_SHORT_CODE_SHARE * len(values))
    is_below = (candidates < min(0, others.min() - 1)) & (others.min() >= 0)
    return candidates[is_above | is_below].tolist()


def find_coded_labels(labels: pd.Series) -> list[str]:
    """Return the missing-value codes among a category's labels, whether numbers or words."""
    indices, distinct = pd.factorize(labels)
    numbers = pd.to_numeric(distinct, errors="coerce").to_numpy(float)
    is_word = np.isnan(numbers) & (distinct != "")
    codes = find_missing_codes(np.where(is_word, 1.0, numbers)[indices])
    return distinct[np.isin(numbers, codes)].tolist()
