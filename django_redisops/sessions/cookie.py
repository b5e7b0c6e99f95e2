"""The session cookie. Nearly every response renews it, so its attributes are worked out once a second."""

import functools
import time
from collections.abc import Callable
from http.cookies import Morsel

from django.conf import settings
from django.http import HttpResponse, HttpResponseBase
from django.utils.cache import patch_vary_headers

from django_redisops.conf import derived


@derived
def _templates() -> Callable[[int | None, int], Morsel[str]]:
    @functools.lru_cache(maxsize=32)
    def template(max_age: int | None, second: int) -> Morsel[str]:
        response = HttpResponse()
        response.set_cookie(
            settings.SESSION_COOKIE_NAME,
            max_age=max_age,
            domain=settings.SESSION_COOKIE_DOMAIN,
            path=settings.SESSION_COOKIE_PATH,
            secure=settings.SESSION_COOKIE_SECURE,
            httponly=settings.SESSION_COOKIE_HTTPONLY,
            samesite=settings.SESSION_COOKIE_SAMESITE,
        )
        return response.cookies[settings.SESSION_COOKIE_NAME]

    return template


def set_cookie(response: HttpResponseBase, value: str, max_age: int | None) -> None:
    template = _templates()(max_age, int(time.time()))
    morsel: Morsel[str] = Morsel.__new__(Morsel)
    dict.update(morsel, template)
    name = template.key
    morsel.set(
        name, value, value if value.isascii() and value.isalnum() else response.cookies.value_encode(value)[1]
    )
    response.cookies[name] = morsel


def delete_cookie(response: HttpResponseBase) -> None:
    response.delete_cookie(
        settings.SESSION_COOKIE_NAME,
        path=settings.SESSION_COOKIE_PATH,
        domain=settings.SESSION_COOKIE_DOMAIN,
        samesite=settings.SESSION_COOKIE_SAMESITE,
    )


def vary_on_cookie(response: HttpResponseBase) -> None:
    if response.has_header("Vary"):
        patch_vary_headers(response, ("Cookie",))
    else:
        response.headers["Vary"] = "Cookie"


def is_public(response: HttpResponseBase) -> bool:
    """Whether a shared cache is invited to keep the response, which it might do with our cookie in it."""
    cache_control = response.headers.get("Cache-Control", "").lower()
    return "public" in cache_control or "s-maxage" in cache_control
