"""A worker process: its threads, its signals and its end."""

import contextlib
import functools
import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from django.db import connections

from django_redisops.core import redis_is_configured, run
from django_redisops.core.sql import close_stale_connections
from django_redisops.core.wakeup import Waiter
from django_redisops.workers.lane import Lane, Trouble
from django_redisops.workers.remote import Remote
from django_redisops.workers.roles import Role

LIVENESS_SECONDS = 1
LISTEN_SECONDS = 2


class Worker:
    """Plays roles until it is stopped. The first one runs in the calling thread."""

    def __init__(
        self, roles: Iterable[Role], *, once: bool = False, liveness_file: str | None = None
    ) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.once = once
        self.liveness_file = Path(liveness_file) if liveness_file else None
        self.lanes: dict[str, list[Lane]] = {}
        for role in roles:
            role.once = once
            self.lanes.setdefault(role.role.lower(), []).append(Lane(role))
        self.finished = threading.Event()
        self._all = [lane for lanes in self.lanes.values() for lane in lanes]
        self._errors: list[BaseException] = []

    @property
    def handled(self) -> int:
        return sum(lane.handled for lane in self._all)

    def describe(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "threads": len(lanes),
                "handled": sum(lane.handled for lane in lanes),
                "paused": lanes[0].paused,
                "throttle": throttle.rate if (throttle := lanes[0].throttle) else None,
                **lanes[0].role.describe(),
            }
            for name, lanes in self.lanes.items()
        }

    def stop(self) -> None:
        """Finish what is running, hand back the rest, and let `run` return. Safe in a signal handler."""
        for lane in self._all:
            lane.stop()

    def run(self) -> None:
        with self._signals(), contextlib.ExitStack() as cleanup:
            cleanup.callback(self.finished.set)
            if self.liveness_file:
                self.liveness_file.touch()
                toucher = self._repeat(LIVENESS_SECONDS, self.liveness_file.touch, "The liveness file")
                cleanup.callback(self.liveness_file.unlink, missing_ok=True)
                cleanup.callback(toucher.join)
                cleanup.callback(self.finished.set)
            if redis_is_configured():
                remote = Remote(self)
                self._spawn(remote.listen)
                cleanup.callback(remote.sign_off)
                remote.informed.wait()
            for lane in self._all:
                lane.role.start()
                cleanup.callback(lane.finish)
            self._start_helpers()
            if self.once:
                self._run_once()
            else:
                self._together(self._all, Lane.run_forever)
        if self._errors:
            raise self._errors[0]

    def _run_once(self) -> None:
        # One role's work can be the next one's input, so go round until none of them finds any.
        # A role that failed goes on too, since only one of its destinations or queues may be at fault.
        while True:
            before = self.handled
            for lanes in self.lanes.values():
                self._together(lanes, Lane.run_until_idle)
            if len(self.lanes) == 1 or self.handled == before:
                return

    def _together(self, lanes: list[Lane], play: Callable[[Lane], None]) -> None:
        def guarded(lane: Lane) -> None:
            try:
                play(lane)
            except BaseException as error:
                self._errors.append(error)
                if not (self.once and isinstance(error, Exception)):
                    self.stop()

        threads = [self._spawn(functools.partial(guarded, lane)) for lane in lanes[1:]]
        if lanes:
            guarded(lanes[0])
        for thread in threads:
            thread.join()

    def _start_helpers(self) -> None:
        for name, lanes in self.lanes.items():
            if interval := lanes[0].role.keep_alive_interval:
                self._repeat(interval, functools.partial(_keep_alive, lanes), f"Keeping {name!r} alive")
        if redis_is_configured() and not self.once and any(lane.role.wake_topics for lane in self._all):
            self._spawn(self._listen_for_wakeups)

    def _listen_for_wakeups(self) -> None:
        waiter = Waiter({topic for lane in self._all for topic in lane.role.wake_topics})
        while not self.finished.is_set():
            woken = run(waiter.wait(LISTEN_SECONDS))
            for lane in self._all:
                if not woken.isdisjoint(lane.role.wake_topics):
                    lane.role.woken(woken)

    def _repeat(self, interval: float, call: Callable[[], object], subject: str) -> threading.Thread:
        def repeat() -> None:
            trouble = Trouble(subject)
            while not self.finished.wait(interval):
                try:
                    call()
                except Exception as error:
                    trouble.failed(error)

        return self._spawn(repeat)

    def _spawn(self, target: Callable[[], None]) -> threading.Thread:
        def main() -> None:
            try:
                target()
            finally:
                connections.close_all()

        thread = threading.Thread(target=main, name="redisops-worker", daemon=True)
        thread.start()
        return thread

    @contextlib.contextmanager
    def _signals(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        pid = os.getpid()

        def on_signal(number: int, frame: object) -> None:
            if os.getpid() != pid:  # A process that a handler forked has inherited this function.
                signal.signal(number, previous[signal.Signals(number)])
                signal.raise_signal(number)
                return
            if number == signal.SIGINT:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.
            self.stop()

        previous = {number: signal.signal(number, on_signal) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _keep_alive(lanes: list[Lane]) -> None:
    close_stale_connections()
    errors = []
    for lane in lanes:
        try:
            lane.role.keep_alive()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
