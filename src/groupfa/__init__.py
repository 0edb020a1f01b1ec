"""Bayesian multi-group factor analysis.

Public names are imported on first use, so that `groupfa --help` loads no numerical library.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
