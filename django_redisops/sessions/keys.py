"""Where sessions live in Redis. A session's id is a hash of its cookie, which Redis never sees."""

from hashlib import blake2b

from django_redisops.core import key_part, key_prefix
from django_redisops.locks.line import line_keys


def id_of(cookie: str) -> str:
    # Unlike SHA-256, it needs none of OpenSSL's set-up for each call.
    return blake2b(cookie.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def session_keys(session_id: str) -> tuple[str, str, str]:
    """The session, its lock, and the lock's waiters."""
    session = f"{key_prefix()}session:{{{session_id}}}"
    return session, *line_keys(session + ":lock")


def user_sessions_key(user_id: str) -> str:
    return f"{key_prefix()}sessions-of:{{{key_part(user_id)}}}"
