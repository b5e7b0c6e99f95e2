"""Who is calling, learnt without the session lock or SQL."""

from typing import Any

from django.http import HttpRequest
from django.utils.functional import LazyObject, empty

from django_redisops.core import Op, SyncCall
from django_redisops.sessions import owners
from django_redisops.sessions.conf import USER_ID_KEY
from django_redisops.sessions.record import Record
from django_redisops.sessions.store import SessionStore

_own_attribute = object.__getattribute__  # Past the proxying of a lazy object.


def request_user_id(request: HttpRequest, *, may_query: bool = True) -> Op[str | None]:
    """The user's primary key as text, or None for an anonymous caller.

    A user that was already authenticated, by a view, DRF or other middleware, counts first. Otherwise
    the session's claim does, which Django has not checked against SQL yet. Other session engines and
    lazy users from other middleware may need SQL to answer, which `may_query` allows.
    """
    attributes = request.__dict__
    user = attributes.get("user")
    if isinstance(user, LazyObject):
        lazy = _own_attribute(user, "__dict__")
        if getattr(lazy.get("_setupfunc"), "__module__", None) == "django.contrib.auth.middleware":
            user = attributes.get("_cached_user") or attributes.get("_acached_user")
        elif lazy["_wrapped"] is empty:  # Other middleware authenticates in a way that only it knows.
            if may_query:
                return (yield SyncCall(_id_of, user))
            user = None
    if user is not None:
        return _id_of(user)
    session = attributes.get("session")
    if session is None:
        return None
    if isinstance(session, SessionStore):
        known = session.known_user_id()
        return (yield from owners.peek(known.id)) if isinstance(known, Record) else known
    if session.session_key is None or hasattr(session, "_session_cache"):
        return _read_unnoticed(session)
    if not may_query and hasattr(session, "get_model_class"):
        return None
    return (yield SyncCall(_read_unnoticed, session))


def _id_of(user: Any) -> str | None:
    user_id = getattr(user, "pk", None) if user.is_authenticated else None
    return None if user_id is None else str(user_id)


def _read_unnoticed(session: Any) -> str | None:
    accessed = session.accessed  # Else every response would get `Vary: Cookie`.
    user_id = session.get(USER_ID_KEY)
    session.accessed = accessed
    return None if user_id is None else str(user_id)
