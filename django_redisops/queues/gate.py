"""Lets a message that is suspected of crashing workers run with no other handler in the process."""

import contextlib
import threading
from collections.abc import Iterator


class Gate:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._inside = 0
        self._suspects = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._suspects)
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """From inside `shared`, wait until the other threads have left."""
        with self._changed:
            self._suspects += 1
            self._inside -= 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._inside)
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._suspects -= 1
