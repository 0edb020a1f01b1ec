"""Progress bars, and a line that names the step that is running."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DISPLAY_DELAY_SECONDS = 1.2
_STATUS_ACTIVE = ContextVar("status_active", default=False)


def create_progress_bar(
    label: str | None, total: int, unit: str, items: Iterable[Any] | None = None
) -> Any:
    """Return a tqdm bar, which is hidden if `label` is None or stderr is not a terminal."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # a notebook without widgets
        from tqdm.auto import tqdm
    return tqdm(
        items, label, total, leave=False, unit=unit, delay=0.1, disable=None if label else True
    )


@contextmanager
def show_status(label: str | None) -> Iterator[None]:
    """Show `label` and the elapsed time on a terminal, after `DISPLAY_DELAY_SECONDS`.

    Only the outermost of nested blocks is shown, so one with `label=None` hides the inner ones.
    """
    if _STATUS_ACTIVE.get():
        yield
        return
    from tqdm import tqdm

    layout, done = "{desc}: {elapsed}", threading.Event()
    disabled = None if label else True
    with tqdm(
        desc=label, bar_format=layout, leave=False, delay=DISPLAY_DELAY_SECONDS, disable=disabled
    ) as line:

        def update_clock() -> None:
            while not line.disable and not done.wait(0.25):
                line.update(0)

        clock = threading.Thread(target=update_clock, daemon=True)
        clock.start()
        token = _STATUS_ACTIVE.set(True)
        try:
            yield
        finally:
            _STATUS_ACTIVE.reset(token)
            done.set()
            clock.join()
