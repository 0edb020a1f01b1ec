"""Split an ID into its person and its scan."""

import re

import numpy as np
import pandas as pd

_FILE_SUFFIX = re.compile(r"(_t1w?)?(_synthseg)?(\.nii(\.gz)?|\.mgz)?/?$")
_BIDS_DIRECTORY = re.compile(r".*/(?=sub-[^/]+$)")
_BIDS_ENTITY = re.compile(r"_(acq|rec|ce|echo|part|inv|task|mod|desc|space|res)-[a-z0-9]+")
_SCAN_SUFFIX = re.compile(
    r"(.+?)(?:[_/-](?:ses-?|session-?|mr|tp|visit-?|run-|scan)(\d[\w.]*?|(?<=-)[\w.]+?)"
    r"|(?:_mr|(?<=\d)_[a-z][a-z0-9]*(?=_d\d{4}))?_(v\d+|bl|sc|baseline|follow-?up\d*|fu\d*|m\d\d"
    r"|[ty]\d|(?:year|month)\d+|d\d{4}|(?:19|20)\d\d-?[01]\d-?[0-3]\d))(?:_run-(\d+))?"
)
# A quick test that every ID with one of the patterns above passes.
_MAY_NAME_SCAN = (
    r"[./]|_[a-z]+-|[_-](?:s[ecy]|m[ro\d]|t[p\d]|run|v|b[la]|f[ou]|y|d\d|(?:19|20)\d\d-?\d\d)"
)
_TEMPLATE_AFFIX = re.compile(r"^(base|template)[_.-]|[_.-]?(base|template)$")
_SUBJECT_PREFIX = r"^sub[-_]?"


def split_ids(ids: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Return each ID's person and scan, in lower case and without packages' affixes.

    `sub-01_ses-2_T1w` is scan `2` of person `01`. The scan is blank where the ID names none.
    """
    plain = ids.str.lower().str.replace(_SUBJECT_PREFIX, "", regex=True).rename(None)
    rows = np.flatnonzero(plain.str.contains(_MAY_NAME_SCAN))
    if len(rows) == 0:
        return plain, pd.Index([""], dtype=str).repeat(len(ids))
    people, scans = plain.to_numpy(dtype=object, copy=True), np.full(len(ids), "", dtype=object)
    for row in rows:
        people[row], scans[row] = _split_id(people[row])
    return pd.Index(people, dtype=str), pd.Index(scans, dtype=str)


def extract_people(ids: pd.Index | list[str]) -> pd.Index:
    """Return each ID's person, as `split_ids` does."""
    return split_ids(pd.Index(ids, dtype=str))[0]


def restore_spelling(person: str, scan_id: str) -> str:
    """Return a person from `split_ids` with the letter case and prefix of their scan's ID."""
    for prefix in ("sub-", "sub_", "sub", ""):
        if (start := scan_id.lower().find(prefix + person)) >= 0:
            return scan_id[start : start + len(prefix + person)]
    return person


def _split_id(text: str) -> tuple[str, str]:
    name, _, template = text.partition(".long.")
    if directory := _BIDS_DIRECTORY.match(name):
        name = name[directory.end() :].removeprefix("sub-")
    name = _FILE_SUFFIX.sub("", _BIDS_ENTITY.sub("", name))
    if match := _SCAN_SUFFIX.fullmatch(name):
        return match[1], "_".join(filter(None, match.groups()[1:]))
    if template:
        person = re.sub(_SUBJECT_PREFIX, "", _TEMPLATE_AFFIX.sub("", template.rstrip("/")))
        return person, name.removeprefix(person).lstrip("_.-")
    return name, ""
