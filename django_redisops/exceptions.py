from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.exceptions import SessionInterrupted


class RedisOpsError(Exception):
    """The base of every error this package defines."""


class TemporarilyUnavailable(RedisOpsError):
    """Trying again later may work. Over HTTP this is a 503 with `Retry-After`."""

    retry_after: float = 1


class RedisUnavailable(TemporarilyUnavailable):
    """Redis did not answer, or cannot serve. After a timeout, the command may still have run."""


class RedisOutage(RedisUnavailable):
    """Redis is known to be down, so the command was not even sent."""


class LockTimeout(TemporarilyUnavailable):
    """The lock stayed taken for as long as the caller could wait."""


class LockLost(RedisOpsError):
    """The lease ended before the holder was done, so someone else may have held the lock."""


class SessionConflict(RedisOpsError, SessionInterrupted, UpdateError):
    """The session ended, changed or found another holder since it was read. Nothing was saved."""


class InvalidPayload(RedisOpsError, TypeError, ValueError):
    """A payload is not JSON, or is too large. Like `json`'s own errors, a TypeError or ValueError."""
