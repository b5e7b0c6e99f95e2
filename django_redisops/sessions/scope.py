"""A session's life within one request: when it is locked, and how it is closed."""

import contextlib
from enum import Enum, auto
from typing import TypeVar

from django.conf import settings
from django.core.exceptions import BadRequest
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

from django_redisops.core import Command, Op, Pipeline
from django_redisops.exceptions import LockTimeout, RedisUnavailable, SessionConflict, TemporarilyUnavailable
from django_redisops.locks.line import WouldBlockLoop
from django_redisops.sessions.conf import USER_ID_KEY, options
from django_redisops.sessions.record import Record
from django_redisops.sessions.store import SessionStore

T = TypeVar("T")


# Django turns an error in other middleware into a response before ours sees it. As a BadRequest it does
# so without reporting a crash, and our middleware then puts the 503 in that response's place.
class SessionUnavailable(RedisUnavailable, BadRequest):
    pass


class SessionBusy(LockTimeout, BadRequest):
    pass


class Cookie(Enum):
    LEAVE = auto()
    SET = auto()
    DELETE = auto()


class RequestScope:
    __slots__ = ("closed", "failure", "merges", "request", "riders", "store", "superseded")

    def __init__(self, store: SessionStore, request: HttpRequest) -> None:
        self.store = store
        self.request = request
        self.merges = False  # The lock was waived or given back, so a write applies only its changed keys.
        self.closed = False
        self.superseded = False
        self.failure: TemporarilyUnavailable | SessionConflict | None = None
        self.riders: list[Command] = []  # Sent with the closing round trip. Their errors are ignored.
        store.scope = self

    @property
    def shares_loop(self) -> bool:
        return isinstance(self.request, ASGIRequest)

    def guarding(self, operation: Op[T]) -> Op[T]:
        if self.closed:
            return (yield from operation)
        if isinstance(self.failure, TemporarilyUnavailable):
            raise self.failure  # An error page that reads the session must not wait all over again.
        try:
            return (yield from operation)
        except TemporarilyUnavailable as error:
            self.failure = (SessionBusy if isinstance(error, LockTimeout) else SessionUnavailable)(str(error))
            raise self.failure from None
        except SessionConflict as error:
            self.failure = error
            raise

    def fetching(self, record: Record) -> Op[None]:
        self.merges = self.merges or options.SESSION_READONLY.cover(self.request)
        if self.merges or self.closed:
            yield from record.read()
        else:
            try:
                yield from record.lock_and_read(shares_loop=self.shares_loop)
            except WouldBlockLoop:
                yield from record.read()  # Without the lock, a stale save is still refused.
        self.superseded |= record.superseded
        if self.closed:  # The client left while the view's thread was waiting.
            yield from record.unlock()

    def unlocking(self) -> Op[None]:
        self.merges = True
        if self.store.record is not None:
            yield from self.store.record.unlock()

    def abandoning(self) -> Op[None]:
        self.closed = True
        if self.store.record is not None:
            yield from self.store.record.unlock()

    def closing(self, status_code: int) -> Op[Cookie]:
        """Save and release. Raises only where a change, or the view's read, did not succeed."""
        if self.failure is not None and (status_code >= 400 or self.store.modified):
            raise self.failure
        cookie = yield from self._settling(may_save=status_code < 500)
        self.merges = True  # For a streaming body, which runs after this.
        self.closed = True
        if (record := self.store.record) is not None and record.locked:
            yield from record.unlock()
        if self.riders:
            with contextlib.suppress(RedisUnavailable):
                yield Pipeline(self._take_riders())
        return cookie

    def _settling(self, may_save: bool) -> Op[Cookie]:
        store = self.store
        saves = may_save and (store.modified or settings.SESSION_SAVE_EVERY_REQUEST)
        if saves and self.failure is None:
            try:
                self.merges |= not store.accessed  # Only renewing the session needs no lock.
                yield from store.reading()
            except TemporarilyUnavailable:
                if store.modified:
                    raise
                return Cookie.LEAVE
        data, record = store.__dict__.get("_session_cache"), store.record

        if self.superseded and not (data and USER_ID_KEY in data):  # A fresh login stands on its own.
            if saves and data:
                raise SessionConflict("Another request replaced or ended the session while this one waited.")
            return Cookie.LEAVE
        if store.session_key is None:
            if not data:
                return Cookie.DELETE if settings.SESSION_COOKIE_NAME in self.request.COOKIES else Cookie.LEAVE
            if saves:
                yield from store.creating(riders=self._take_riders())
            return Cookie.SET if saves else Cookie.LEAVE
        if data is None or record is None or not may_save:
            return Cookie.LEAVE

        contents = store.contents(data, None if saves else record.data or b"")
        # The old engine renews a session only when it is written.
        renews_old = saves and options.SESSION_FALLBACK_ENGINE is not None and record.locked
        if contents.data != record.data or renews_old:
            if not saves:
                return Cookie.LEAVE
            yield from store.updating(
                record, data, release=True, contents=contents, riders=self._take_riders()
            )
            return Cookie.SET
        try:
            current = yield from record.finish(contents, self._take_riders())
        except RedisUnavailable:
            current = False
        # A key made during this request is saved already, and is lost unless the cookie carries it.
        if current or (saves and record.cookie != self.request.COOKIES.get(settings.SESSION_COOKIE_NAME)):
            return Cookie.SET
        return Cookie.LEAVE

    def _take_riders(self) -> list[Command]:
        riders, self.riders = self.riders, []
        return riders
