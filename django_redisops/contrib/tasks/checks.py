"""Declares the queues of every backend in TASKS, so that a worker serves them unasked."""

from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_redisops.contrib.tasks.backend import RedisOpsBackend, forget_queues
from django_redisops.core.checks import feature_check


def declare_backends() -> list[CheckMessage]:
    """Returns what is wrong with their options."""
    errors: list[CheckMessage] = []
    for alias, params in getattr(settings, "TASKS", {}).items():
        try:
            backend = import_string(params.get("BACKEND", ""))
        except ImportError:
            continue  # Django reports it.
        if isinstance(backend, type) and issubclass(backend, RedisOpsBackend):
            try:
                backend(alias, params).declare_queues()
            except ImproperlyConfigured as error:
                errors.append(Error(str(error), id="redisops.E410"))
    return errors


@receiver(setting_changed)
def _declare_anew(setting: str, **kwargs: Any) -> None:
    if setting == "TASKS":
        forget_queues()
        declare_backends()


feature_check()(declare_backends)
declare_backends()
