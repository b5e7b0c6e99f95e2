"""Starting a thread only once its work is due. Most locks are released before their first renewal."""

import threading
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from django_redisops.conf import derived


class Work(Protocol):
    interval: float

    def take_turn(self) -> bool:
        """Whether another is needed."""

    def take_all_turns(self) -> None: ...


class Timers:
    def __init__(self) -> None:
        self._due: dict[Work, float] = {}
        self._changed = threading.Condition()
        self._wakes_at: float | None = None  # None while no thread keeps watch.

    def start_at(self, when: float, work: Work) -> None:
        with self._changed:
            if self._wakes_at is None:
                _start(self._watch)
            elif when < self._wakes_at:
                self._changed.notify()
            self._due[work] = when
            self._wakes_at = min(when, self._wakes_at or when)

    def cancel(self, work: Work) -> None:
        self._due.pop(work, None)  # Without the mutex, which a forked child may have inherited taken.

    def _watch(self) -> None:
        with self._changed:
            try:
                while self._wakes_at is not None:
                    self._changed.wait(self._wakes_at - monotonic())
                    if (now := monotonic()) < self._wakes_at:
                        continue
                    for work, when in self._due.copy().items():
                        if when <= now and self._due.pop(work, None) is not None:
                            self._begin(work)
                    self._wakes_at = min(self._due.copy().values(), default=None)
            finally:
                self._wakes_at = None

    def _begin(self, work: Work) -> None:
        try:
            _start(work.take_all_turns)
        except RuntimeError:  # No thread is to be had, as at a limit or at shutdown, so this one stands in.
            if work.take_turn():
                self._due[work] = monotonic() + work.interval


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="redisops-lock", daemon=True).start()


timers = derived(Timers)
