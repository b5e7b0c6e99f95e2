"""Starting a thread only once its work is due. Most locks are released before their first renewal."""

import threading
from collections.abc import Callable
from time import monotonic

from django_redisops.conf import derived


class Timers:
    def __init__(self) -> None:
        self._due: dict[Callable[[], None], float] = {}
        self._changed = threading.Condition()
        self._wakes_at: float | None = None  # None while no thread keeps watch.

    def start_at(self, when: float, work: Callable[[], None]) -> None:
        with self._changed:
            if self._wakes_at is None:
                _start(self._watch)
            elif when < self._wakes_at:
                self._changed.notify()
            self._due[work] = when
            self._wakes_at = min(when, self._wakes_at or when)

    def cancel(self, work: Callable[[], None]) -> None:
        self._due.pop(work, None)  # Without the mutex, which a forked child may have inherited taken.

    def _watch(self) -> None:
        with self._changed:
            try:
                while self._wakes_at is not None:
                    self._changed.wait(self._wakes_at - monotonic())
                    if (now := monotonic()) < self._wakes_at:
                        continue
                    due = self._due.copy()
                    for work, when in due.items():
                        if when <= now and self._due.pop(work, None) is not None:
                            _start(work)
                    self._wakes_at = min((when for when in due.values() if when > now), default=None)
            finally:
                self._wakes_at = None


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="redisops-lock", daemon=True).start()


timers = derived(Timers)
