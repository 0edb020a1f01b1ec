"""Convert a tree of an earlier format to the current one."""

import json
import warnings

import xarray as xr

from groupfa.analysis.base.draws import Likelihood
from groupfa.analysis.fit import serialisation
from groupfa.analysis.fit.assembly import compute_fingerprint
from groupfa.analysis.fit.serialisation import OUTDATED_MODEL_NOTE
from groupfa.analysis.scores.propensity import fit_propensity
from groupfa.models.data.notes import SYNTHETIC, Topic
from groupfa.models.definition.variables import add_free_variables

# Format 1 kept a note's sentence alone. Those with these openings hold nothing private.
_FORMAT_1_TOPICS = {
    SYNTHETIC: Topic.SYNTHETIC,
    "No number of factors": Topic.FACTORS,
    "Groups barely overlap": Topic.OVERLAP,
    "No intracranial volume": Topic.CAVEAT,
}


def migrate_tree(tree: xr.DataTree) -> None:
    """Convert `tree` in place, unless it has the current format."""
    if tree.attrs["format_version"] != 1:
        return
    specification, posterior = (
        serialisation.deserialise_specification(tree),
        tree["posterior"].to_dataset(),
    )
    cohort = specification.cohort
    values = add_free_variables(specification, {str(k): x.values for k, x in posterior.items()})
    for name, variable in specification.variables.items():
        if variable.prior is not None:
            posterior[name] = ("chain", "draw", *variable.dims), values[name]
    tree["posterior"], tree["propensity"] = posterior, fit_propensity(cohort)
    topics = [
        next(
            ([topic, note] for start, topic in _FORMAT_1_TOPICS.items() if note.startswith(start)),
            [],
        )
        for note in cohort.notes
    ]
    tree.attrs.update(
        format_version=2,
        structure=json.dumps(specification.structure),
        reading_topics=json.dumps(topics),
        likelihood=Likelihood.GROUPFA.value,
        fingerprint=compute_fingerprint(posterior),
    )
    if "confusion" in specification.variables or specification.is_uncertain.any():
        tree["propensity"] = 0 * tree["propensity"].to_dataset()  # as its memberships had it
        tree.attrs["notes"] = json.dumps([OUTDATED_MODEL_NOTE, *json.loads(tree.attrs["notes"])])
        tree.attrs["standing_notes"] = json.dumps([OUTDATED_MODEL_NOTE])
        tree.attrs["verdict"] += f" {OUTDATED_MODEL_NOTE}"
        warnings.warn(OUTDATED_MODEL_NOTE, stacklevel=5)
