"""Waiting and throttling."""

import contextlib
import queue
import threading
from time import monotonic

BURST_SECONDS = 0.1


class Bell:
    """Like an Event that clears itself, but safe to ring from a signal handler."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._rings.get(timeout=max(seconds, 0))


class Throttle:
    """Shares `rate` messages a second between threads."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._free_at = 0.0
        self._mutex = threading.Lock()

    def reserve(self, wanted: int) -> int:
        """How many messages may start now. Report the real number with `settle`."""
        with self._mutex:
            now = monotonic()
            if now < self._free_at:
                return 0
            granted = max(1, min(wanted, int(self.rate * BURST_SECONDS)))
            self._free_at = now + granted / self.rate
            return granted

    def settle(self, granted: int, used: int) -> None:
        with self._mutex:
            self._free_at += (used - granted) / self.rate

    def seconds_to_wait(self) -> float:
        # Another thread may return its reservation unused, so look again soon.
        return min(self._free_at - monotonic(), BURST_SECONDS)
