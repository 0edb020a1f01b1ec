import json
import os
import signal
from pathlib import Path

import pytest
from examples import simulate_two_groups
from hypothesis import settings
from next_commands import accepted_steps  # noqa: F401  (an autouse fixture)

import groupfa as gfa

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def interruptible():
    """A shell's background job inherits a Ctrl-C that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def shared():
    """The folder of real tables and reference answers, which may not be redistributed."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the real tables are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def reference(shared):
    return json.loads((shared / "reference.json").read_text())


@pytest.fixture(scope="session")
def twin():
    return gfa.twin()


@pytest.fixture(scope="session")
def tree(twin):
    """The paper's model on the twin."""
    return gfa.fit(twin, 3, seed=1, progress=False)


@pytest.fixture(scope="session")
def wide():
    """A fit for which most subjects need a refit."""
    return gfa.fit(
        simulate_two_groups(sizes=(40, 20), regions=60, factors=3), 3, seed=0, progress=False
    )
