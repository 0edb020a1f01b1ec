"""Evaluate many models side by side, keeping each result so that an interrupted run resumes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import joblib
import xarray as xr

from groupfa.analysis.fit.serialisation import serialise_attributes
from groupfa.analysis.loo.cross_validation import METHOD_VERSION
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.progress import create_progress_bar, show_status
from groupfa.models.runtime.workers import Workers
from groupfa.search.prediction_cache import KEY_LENGTH, PredictionCache

FAILED = "failed"
_HASHED_FIELDS = (
    *("values", "labels", "design", "probabilities", "follow_up"),
    *("subjects", "groups", "pairs"),
)


@dataclass
class EvaluationCache:
    """Where models are evaluated and their results kept.

    Attributes:
        reused: the names of the models whose results were found in the folder.
    """

    workers: Workers
    folder: str | PathLike[str] | None
    progress: bool
    reused: set[str] = field(default_factory=set)

    def evaluate(
        self,
        title: str,
        work: Callable[[Specification], xr.Dataset],
        models: Mapping[str, Specification],
        settings: object,
        processes: bool = False,
    ) -> dict[str, xr.Dataset]:
        """Each model's result. `settings` is whatever else it depends on."""
        cache = self._open_cache()
        keys = {name: _compute_key(models[name], settings) for name in models if cache}
        results = {
            name: cached
            for name, key in keys.items()
            if cache and (cached := cache.load_entry(name, key)) is not None
        }
        self.reused.update(results)
        # The largest models go first, so that no core idles at the end.
        names = sorted(
            set(models) - set(results), key=lambda name: (-models[name].sizes.factor_count, name)
        )
        done = self.workers.map(work, [models[name] for name in names], processes=processes)
        label = title if self.progress else None
        with show_status(label and "Comparing models"):  # the bar waits for the first to finish
            for index, result in create_progress_bar(label, len(names), "model", done):
                results[name := names[index]] = result
                if cache and not result.attrs["status"].startswith(FAILED):
                    cache.save_entry(name, keys[name], result)
        return {name: results[name] for name in models}

    def _open_cache(self) -> PredictionCache | None:
        if isinstance(self.folder, PredictionCache):
            return self.folder
        return PredictionCache(Path(self.folder).expanduser()) if self.folder else None


def _compute_key(model: Specification, settings: object) -> str:
    """Hash everything that would change a model's result."""
    fitted = [getattr(model.cohort, part) for part in _HASHED_FIELDS]
    return joblib.hash([METHOD_VERSION, settings, fitted, serialise_attributes(model)])[:KEY_LENGTH]
