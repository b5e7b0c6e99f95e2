"""System checks of the settings as a whole. Each feature registers its own in its `checks` module."""

import difflib
from typing import Any

from django.core.checks import CheckMessage, Error, register
from django.core.exceptions import ImproperlyConfigured

from django_redisops.conf import Option, user_settings
from django_redisops.core.endpoint import configured_endpoint


@register("redisops")
def check_settings(**kwargs: Any) -> list[CheckMessage]:
    try:
        given = user_settings()
    except ImproperlyConfigured as error:
        return [Error(str(error), id="redisops.E001")]
    errors: list[CheckMessage] = [_unknown_key(name) for name in given if name not in Option.declared]
    problems = []
    for read in [*(option.read for option in Option.declared.values()), configured_endpoint]:
        try:
            read()
        except ImproperlyConfigured as error:
            problems.append(str(error))
    return errors + [Error(problem, id="redisops.E001") for problem in dict.fromkeys(problems)]


def _unknown_key(name: object) -> Error:
    close = difflib.get_close_matches(str(name).strip().upper(), Option.declared, n=1)
    hint = f'Did you mean "{close[0]}"?' if close else f"The keys are {', '.join(sorted(Option.declared))}."
    return Error(f"REDISOPS has the unknown key {name!r}.", hint=hint, id="redisops.E002")
