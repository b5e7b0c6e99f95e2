"""Whose a session is: briefly remembered in this process, and listed under the user in Redis."""

from dataclasses import dataclass
from time import monotonic

from django_redisops.conf import derived
from django_redisops.core import Command, Op, Script
from django_redisops.sessions.keys import session_keys, user_sessions_key

LIST = Script("sessions/lua/list.lua", repeatable=True)

TRUST_SECONDS = 60
MAX_REMEMBERED = 20_000
# A listing outlasts the session by this much, so that most requests need not renew it.
LISTING_MARGIN = 600


@dataclass(slots=True)
class _Owner:
    user_id: str
    trusted_until: float = 0
    listed_until: float = 0


class _Owners(dict[str, _Owner]):
    """By session id. Forgetting one only costs a command, so threads need no lock."""

    _sweep_at = 0.0

    def make_room(self) -> None:
        if len(self) >= MAX_REMEMBERED:
            self.clear()
        elif (now := monotonic()) >= self._sweep_at:
            self._sweep_at = now + TRUST_SECONDS
            for session_id, owner in self.copy().items():
                if owner.trusted_until <= now:
                    self.pop(session_id, None)


_owners = derived(_Owners)


def remember(session_id: str, user_id: str) -> _Owner:
    owners = _owners()
    owner = owners.get(session_id)
    if owner is None or owner.user_id != user_id:
        owners.make_room()
        owner = owners[session_id] = _Owner(user_id)
    owner.trusted_until = monotonic() + TRUST_SECONDS
    return owner


def forget(session_id: str) -> None:
    _owners().pop(session_id, None)


def remembered(session_id: str) -> str | None:
    owner = _owners().get(session_id)
    return owner.user_id if owner is not None and monotonic() < owner.trusted_until else None


def peek(session_id: str) -> Op[str | None]:
    """The session's user, without its lock. Anonymous is never remembered, since a login changes it."""
    user_id = yield Command("HGET", session_keys(session_id)[0], "user", repeatable=True)
    return remember(session_id, user_id.decode()).user_id if user_id else None


def listing(session_id: str, user_id: str, lifetime: float) -> list[Command]:
    """The command that keeps the session in its user's list, if one is due. If it fails, call `forget`."""
    owner = remember(session_id, user_id)
    ends_at = monotonic() + lifetime
    if ends_at + LISTING_MARGIN / 2 < owner.listed_until:
        return []
    owner.listed_until = ends_at + LISTING_MARGIN
    return [LIST((user_sessions_key(user_id),), session_id, int((lifetime + LISTING_MARGIN) * 1000))]
