from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import FieldDoesNotExist
from django.db import models

from django_redisops.conf import Option, Options, optional, seconds_or_zero, text


def user_model() -> Any:
    return apps.get_model(settings.AUTH_USER_MODEL)


def _user_field(value: object) -> Any:
    try:
        field = user_model()._meta.get_field(text(value))
    except FieldDoesNotExist:
        field = None
    if not isinstance(field, models.DateTimeField):
        raise ValueError(f"{value!r} is not a DateTimeField of {settings.AUTH_USER_MODEL}.")
    return field


class VisitOptions(Options):
    VISIT_DELAY = Option(seconds_or_zero, 180)
    VISIT_FIELD = Option(optional(_user_field), None)


options = VisitOptions()


def visit_field() -> Any:
    """The field that holds the time. Its model's primary key is the user's."""
    return options.VISIT_FIELD or apps.get_model("django_redisops", "LastVisit")._meta.get_field("at")
