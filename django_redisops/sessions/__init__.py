from django_redisops.exceptions import SessionConflict
from django_redisops.sessions.decorators import session_readonly
from django_redisops.sessions.middleware import SessionMiddleware
from django_redisops.sessions.store import SessionStore
from django_redisops.sessions.users import (
    SessionInfo,
    aend_sessions,
    asessions_for,
    end_sessions,
    sessions_for,
)

__all__ = [
    "SessionConflict",
    "SessionInfo",
    "SessionMiddleware",
    "SessionStore",
    "aend_sessions",
    "asessions_for",
    "end_sessions",
    "session_readonly",
    "sessions_for",
]
