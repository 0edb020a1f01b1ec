"""The named structures that `ladder` compares. `groupfa compare --help` imports this module."""

from typing import Any

from groupfa.models.terms import OPTIONS

DEFAULT_STRUCTURES: dict[str, dict[str, Any]] = {
    "pooled": {"loadings": "shared", "means": "shared"},
    "group means": {"loadings": "shared"},
    "partial pooling": {"loadings": "partial"},
    "group loadings": {},
    "paired noise": {"paired": True},
    "separate": {"noise": "free"},
}
STRUCTURES: dict[str, dict[str, Any]] = DEFAULT_STRUCTURES | {
    "scaled loadings": {"loadings": "scaled"},
    "own factors": {"loadings": "shared", "own_factors": 1},
}
ONE_GROUP_STRUCTURES = ("group loadings", "paired noise")
# The options that no structure sets, and which a user may therefore give for all of them.
COMMON_OPTIONS = [name for name in OPTIONS if not any(name in x for x in STRUCTURES.values())]
