"""Who is calling, learnt without the session lock or SQL."""

from typing import Any

from django.http import HttpRequest
from django.utils.functional import LazyObject, empty

from django_redisops.core import Op, SyncCall
from django_redisops.sessions import owners
from django_redisops.sessions.conf import USER_ID_KEY
from django_redisops.sessions.store import SessionStore

_own_attribute = object.__getattribute__  # Past the proxying of a lazy object.


def request_user_id(request: HttpRequest) -> Op[str | None]:
    found = find_user_id(request, may_query=True)
    return found if found is None or isinstance(found, str) else (yield from found)


def find_user_id(request: HttpRequest, *, may_query: bool) -> str | Op[str | None] | None:
    """The user's primary key as text, None for an anonymous caller, or an operation that finds out.

    A user that was already authenticated, by a view, DRF or other middleware, counts first. Otherwise
    the session's claim does, which Django has not checked against SQL yet. Other session engines and
    lazy users from other middleware may need SQL to answer, which `may_query` allows.
    """
    user = getattr(request, "user", None)
    if isinstance(user, LazyObject):
        lazy = _own_attribute(user, "__dict__")
        if getattr(lazy.get("_setupfunc"), "__module__", None) == "django.contrib.auth.middleware":
            user = getattr(request, "_cached_user", None) or getattr(request, "_acached_user", None)
        elif lazy["_wrapped"] is empty:  # Other middleware authenticates in a way that only it knows.
            if may_query:
                return _calling(_id_of, user)
            user = None
    if user is not None:
        return _id_of(user)
    session = getattr(request, "session", None)
    if isinstance(session, SessionStore):
        if (data := getattr(session, "_session_cache", None)) is not None:
            return None if (user_id := data.get(USER_ID_KEY)) is None else str(user_id)
        if (session_key := session.session_key) is None:
            return None
        session_id = session.current_record(session_key).id
        return owners.remembered(session_id) or owners.peek(session_id)
    if session is None:
        return None
    if session.session_key is None or hasattr(session, "_session_cache"):
        return _read_unnoticed(session)
    if not may_query and hasattr(session, "get_model_class"):
        return None
    return _calling(_read_unnoticed, session)


def _calling(function: Any, argument: Any) -> Op[str | None]:
    return (yield SyncCall(function, argument))


def _id_of(user: Any) -> str | None:
    user_id = getattr(user, "pk", None) if user.is_authenticated else None
    return None if user_id is None else str(user_id)


def _read_unnoticed(session: Any) -> str | None:
    accessed = session.accessed  # Else every response would get `Vary: Cookie`.
    user_id = session.get(USER_ID_KEY)
    session.accessed = accessed
    return None if user_id is None else str(user_id)
