"""Let PyMC be imported without a writable home directory."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path


def ensure_pytensor_cache() -> None:
    """Give PyTensor a temporary compile directory if its default one is not writable."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if "pytensor" in sys.modules or "compiledir" in flags or os.name != "posix":
        return
    default = Path(os.path.expanduser("~/.pytensor"))
    existing = default if default.exists() else default.parent
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        directory = tempfile.mkdtemp(prefix="groupfa-pytensor-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={directory},{flags}"
