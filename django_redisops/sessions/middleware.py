import logging
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.contrib.sessions.middleware import SessionMiddleware as DjangoSessionMiddleware
from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from django_redisops import signals
from django_redisops.core import INTERRUPTIONS, Op, SyncCall, arun, run
from django_redisops.core.responses import problem, unavailable
from django_redisops.exceptions import SessionConflict, TemporarilyUnavailable
from django_redisops.sessions import cookie
from django_redisops.sessions.conf import django_options, options
from django_redisops.sessions.scope import Cookie, RequestScope
from django_redisops.sessions.store import SessionStore

logger = logging.getLogger("django_redisops.sessions")

_SCOPE = "_redisops_session_scope"


class SessionMiddleware(DjangoSessionMiddleware):
    """Django's middleware, plus the lock. With another engine it is just Django's."""

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        super().__init__(get_response)
        kind = type(self)
        # A subclass's own hooks may block, so on an event loop they run in a thread, as in Django.
        self._has_own_hooks = (
            kind.process_request is not SessionMiddleware.process_request
            or kind.process_response is not SessionMiddleware.process_response
        )
        self._atomic_aliases = {alias for alias, db in connections.settings.items() if db["ATOMIC_REQUESTS"]}
        if self._atomic_aliases:
            self.process_view = self._alock_before_view if self.async_mode else self._lock_before_view

    def __call__(self, request: HttpRequest) -> HttpResponseBase | Awaitable[HttpResponseBase]:
        if self.async_mode:
            return self.__acall__(request)
        try:
            return self.process_response(request, self._open(request) or self.get_response(request))  # type: ignore[arg-type]
        finally:
            if (scope := getattr(request, _SCOPE, None)) is not None and not scope.closed:
                run(scope.leaving())

    async def __acall__(self, request: HttpRequest) -> HttpResponseBase:
        try:
            refusal = await sync_to_async(self._open)(request) if self._has_own_hooks else self._open(request)
            response = refusal or await self.get_response(request)  # type: ignore[misc]
            if self._has_own_hooks:
                return await sync_to_async(self.process_response)(request, response)
            return await arun(self._responding(request, response))
        finally:
            if (scope := getattr(request, _SCOPE, None)) is not None and not scope.closed:
                await arun(scope.leaving())

    def _open(self, request: HttpRequest) -> HttpResponse | None:
        setattr(request, _SCOPE, None)
        try:
            refusal: HttpResponse | None = self.process_request(request)  # type: ignore[func-returns-value]
        except TemporarilyUnavailable as error:
            return self.process_exception(request, error)
        if self._has_own_hooks:
            _give_scope(request)
        return refusal

    def process_request(self, request: HttpRequest) -> None:
        request.session = self.SessionStore(request.COOKIES.get(django_options().cookie_name))
        if hasattr(request, _SCOPE):  # Else a test called this alone, and nothing would release the lock.
            _give_scope(request)

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        return run(self._responding(request, response))

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if not isinstance(exception, TemporarilyUnavailable | SessionConflict):
            return None
        scope = getattr(getattr(request, "session", None), "scope", None)
        if scope is not None and scope.failure is exception:
            return HttpResponse(status=503)  # `_responding` replaces it, and reports the failure once.
        return _failure_response(request, exception)

    def _responding(self, request: HttpRequest, response: HttpResponse) -> Op[HttpResponse]:
        store = getattr(request, "session", None)
        if not isinstance(store, SessionStore):
            return (yield SyncCall(super().process_response, request, response))
        scope = store.scope or RequestScope(store, request)
        try:
            outcome = yield from scope.closing(response)
            if scope.close():
                yield from scope.leaving()
        except INTERRUPTIONS as error:
            yield from scope.leaving()
            if not isinstance(error, TemporarilyUnavailable | SessionConflict):
                raise
            replaced, response, outcome = response, _failure_response(request, error), Cookie.LEAVE
            response._resource_closers.extend(replaced._resource_closers)  # type: ignore[attr-defined]
        if outcome is Cookie.SET:
            cookie.set_cookie(response, store.session_key or "", store.cookie_max_age())
        elif outcome is Cookie.DELETE:
            cookie.delete_cookie(response)
        if store.accessed or outcome is not Cookie.LEAVE:
            cookie.vary_on_cookie(response)
        return response

    def _lock_before_view(self, request: HttpRequest, view: Any, *args: Any) -> HttpResponse | None:
        return run(self._locking_before_view(request, view))

    async def _alock_before_view(self, request: HttpRequest, view: Any, *args: Any) -> HttpResponse | None:
        return await arun(self._locking_before_view(request, view))

    def _locking_before_view(self, request: HttpRequest, view: Any) -> Op[HttpResponse | None]:
        """Under ATOMIC_REQUESTS the view runs in a transaction, so any waiting has to come first."""
        store = request.session
        if not isinstance(store, SessionStore) or store.scope is None or store.session_key is None:
            return None
        if self._atomic_aliases <= getattr(view, "_non_atomic_requests", set()):
            return None
        if options.SESSION_READONLY.cover(request):
            return None
        # The rate limiter's own turn comes later, but a refusal must not wait for the lock.
        admit = getattr(request, "_redisops_admit", None)
        if admit is not None and (refusal := (yield from admit(request, view))) is not None:
            return refusal
        try:
            yield from store.scope.guarding(store.reading())
        except TemporarilyUnavailable as error:
            return self.process_exception(request, error)
        return None


def _give_scope(request: HttpRequest) -> None:
    store = getattr(request, "session", None)
    if isinstance(store, SessionStore) and store.scope is None:
        setattr(request, _SCOPE, RequestScope(store, request))


def _failure_response(request: HttpRequest, error: TemporarilyUnavailable | SessionConflict) -> HttpResponse:
    logger.warning("%s (%r)", error, request.path)
    if isinstance(error, TemporarilyUnavailable):
        return unavailable(request, error)
    signals.session_conflict.send_robust(SessionMiddleware, request=request)
    return problem(
        request, 409, "Your session changed or ended while this request was running. Please try again."
    )
