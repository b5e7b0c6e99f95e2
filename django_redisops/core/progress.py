"""One line that shows a long command at work."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterator
from time import monotonic

from django.core.management.base import OutputWrapper
from django.db import connections

TICK_SECONDS = 0.5
_ERASE = "\x1b[K"


@contextlib.contextmanager
def progress(stdout: OutputWrapper, describe: Callable[[], str], *, wanted: object = True) -> Iterator[None]:
    """On a terminal, show what `describe` says while the block runs. It is called from another thread."""
    if not (wanted and stdout.isatty()):
        yield
        return
    started, finished = monotonic(), threading.Event()

    def show(line: str) -> None:
        # A line that wrapped could not be overwritten.
        stdout.write(_ERASE + line[: shutil.get_terminal_size().columns - 1], ending="\r")
        stdout.flush()

    def tick() -> None:
        while not finished.wait(TICK_SECONDS):
            with contextlib.suppress(Exception):  # The work meets the same outage, and reports it.
                show(f"{describe()} ({monotonic() - started:.0f} s)")
        connections.close_all()

    thread = threading.Thread(target=tick, name="redisops-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        show("")
