"""One thread playing one role."""

import logging
from collections import deque
from collections.abc import Callable
from time import monotonic

from django.db import InterfaceError, InternalError, OperationalError

from django_redisops.core.sql import close_stale_connections
from django_redisops.exceptions import RedisUnavailable
from django_redisops.workers.pacing import Bell, Throttle
from django_redisops.workers.roles import Role

logger = logging.getLogger("django_redisops.workers")

UNREACHABLE = (RedisUnavailable, OperationalError, InterfaceError)
# InternalError is how PostgreSQL ends a transaction that stalled, and how a demoted server refuses a write.
OUTAGES = (*UNREACHABLE, InternalError)
FIRST_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 2.0
PROBE_SECONDS = 1.0
REPEAT_LOG_SECONDS = 30.0


class Trouble:
    """Logs a lasting failure now and then instead of at every try, and says how long to back off."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.backoff = 0.0
        self._logged: tuple[type, float] = (type(None), 0.0)

    def failed(self, error: Exception) -> float:
        kind, at = self._logged
        if type(error) is not kind or monotonic() - at > REPEAT_LOG_SECONDS:
            self._logged = type(error), monotonic()
            details = None if isinstance(error, OUTAGES) else error
            logger.error("%s failed and will try again: %r", self.subject, error, exc_info=details)
        self.backoff = min(max(self.backoff * 2, FIRST_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)
        return self.backoff

    def passed(self) -> None:
        self.backoff = 0.0


class Lane:
    def __init__(self, role: Role) -> None:
        self.role = role
        self.bell = role.bell = Bell()
        self.handled = 0
        self.paused = False
        self.stopping = False
        self.throttle: Throttle | None = None
        self._inbox: deque[Callable[[], None]] = deque()
        self._holding = False
        self._probe_at = 0.0
        self._trouble = Trouble(f"The role {role.role!r}")
        role.interrupted = False

    def direct(self, paused: bool, throttle: Throttle | None) -> None:
        self.paused, self.throttle = paused, throttle
        self.role.interrupted = paused
        if self.stopping:  # Looked at last, since a signal can arrive between any two lines.
            self.role.interrupted = True
        self.bell.ring()

    def stop(self) -> None:
        self.stopping = self.role.interrupted = True
        self.bell.ring()

    def post(self, call: Callable[[], None]) -> None:
        self._inbox.append(call)
        self.bell.ring()

    def run_forever(self) -> None:
        while not self.stopping:
            try:
                if not self._step():
                    self._wait(self.role.poll_interval if self.paused else self.role.idle_seconds())
                self._trouble.passed()
            except NotImplementedError:
                raise
            except Exception as error:
                retry_at = monotonic() + self._trouble.failed(error)
                while not self.stopping and (left := retry_at - monotonic()) > 0:
                    self._wait(left)

    def run_until_idle(self) -> None:
        while not self.stopping and self._step():
            pass

    def finish(self) -> None:
        for step in (close_stale_connections, self._hand_back, self.role.stop):
            try:
                step()
            except Exception as error:
                logger.error("The role %r did not stop cleanly: %r", self.role.role, error)

    def _step(self) -> bool:
        """Do one batch, and say whether there may be more."""
        probe = monotonic() >= self._probe_at
        if probe:
            self._probe_at = monotonic() + PROBE_SECONDS
        close_stale_connections(probe=probe)
        while self._inbox:
            self._inbox.popleft()()
        if self.paused:
            self._hand_back()
            return False
        throttle, limit, done = self.throttle, self.role.batch_size, 0
        if throttle is not None and not (limit := throttle.reserve(limit)):
            self.bell.wait(throttle.seconds_to_wait())
            return True
        self._holding = True
        try:
            done = int(self.role.work(limit) or 0)
        finally:
            if throttle is not None:
                throttle.settle(limit, done)
        self.handled += done
        return done > 0

    def _wait(self, seconds: float) -> None:
        started = monotonic()
        self.bell.wait(seconds)
        if monotonic() - started > FIRST_BACKOFF_SECONDS:
            self._probe_at = 0.0  # The database may have restarted meanwhile.

    def _hand_back(self) -> None:
        if self._holding:
            self.role.hand_back()
            self._holding = False
