from django_redisops.exceptions import LockLost, LockTimeout
from django_redisops.locks.decorator import locked
from django_redisops.locks.lock import Lock

__all__ = ["Lock", "LockLost", "LockTimeout", "locked"]
