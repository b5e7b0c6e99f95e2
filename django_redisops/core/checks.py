"""What the features' system checks share."""

from collections.abc import Callable, Iterable
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, register
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from django_redisops.core.endpoint import NOT_CONFIGURED_HINT, redis_is_configured


def feature_check(*, deploy: bool = False) -> Callable[[Callable[[], Iterable[CheckMessage]]], object]:
    """Register a generator of messages. It is skipped if it meets a bad setting, which E001 reports."""

    def decorator(find: Callable[[], Iterable[CheckMessage]]) -> object:
        def check(**kwargs: Any) -> list[CheckMessage]:
            try:
                return list(find())
            except ImproperlyConfigured:
                return []

        return register("redisops", deploy=deploy)(check)

    return decorator


def needs_redis(feature: str) -> list[CheckMessage]:
    if redis_is_configured():
        return []
    return [Error(f"{feature} needs Redis, and none is configured.", NOT_CONFIGURED_HINT, id="redisops.E003")]


def middleware_position(middleware: type) -> int | None:
    """Where MIDDLEWARE first has this class or a subclass."""
    for position, path in enumerate(settings.MIDDLEWARE or ()):
        try:
            candidate = import_string(path)
        except ImportError:
            continue  # Django reports it when the server starts.
        if isinstance(candidate, type) and issubclass(candidate, middleware):
            return position
    return None
