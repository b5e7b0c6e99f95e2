"""The session cookie. Nearly every response renews it, so its attributes are worked out once a second."""

import functools
import time
from collections.abc import Callable, Container
from http.cookies import Morsel
from typing import Any

from django.conf import settings
from django.http import HttpResponse, HttpResponseBase
from django.utils.cache import patch_vary_headers

from django_redisops.conf import derived
from django_redisops.core.responses import plain_header, set_plain_headers


class _Cookie(Morsel[str]):
    """Formatting a cookie's attributes costs about as much as a round trip, so it borrows its template's."""

    template: dict[str, Any]
    attributes: str

    def OutputString(self, attrs: Container[str] | None = None) -> str:
        if attrs is None and dict.__eq__(self, self.__dict__.get("template")) is True:
            return f"{self.key}={self.coded_value}; {self.attributes}"
        return super().OutputString(attrs)  # Later middleware has changed it.


@derived
def _templates() -> Callable[[int | None, int], tuple[dict[str, Any], dict[str, Any]]]:
    @functools.lru_cache(maxsize=32)
    def template(max_age: int | None, second: int) -> tuple[dict[str, Any], dict[str, Any]]:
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
        (morsel,) = response.cookies.values()
        items = dict(morsel)
        return items, {
            "_key": morsel.key,
            "template": items,
            "attributes": morsel.OutputString().partition("; ")[2],
        }

    return template


def set_cookie(response: HttpResponseBase, value: str, max_age: int | None) -> None:
    items, state = _templates()(max_age, int(time.time()))
    coded = value if value.isascii() and value.isalnum() else response.cookies.value_encode(value)[1]
    cookie = _Cookie.__new__(_Cookie)
    dict.update(cookie, items)
    cookie.__dict__.update(state, _value=value, _coded_value=coded)
    dict.__setitem__(response.cookies, state["_key"], cookie)


def delete_cookie(response: HttpResponseBase) -> None:
    response.delete_cookie(
        settings.SESSION_COOKIE_NAME,
        path=settings.SESSION_COOKIE_PATH,
        domain=settings.SESSION_COOKIE_DOMAIN,
        samesite=settings.SESSION_COOKIE_SAMESITE,
    )


def vary_on_cookie(response: HttpResponseBase) -> None:
    if plain_header(response, "vary"):
        patch_vary_headers(response, ("Cookie",))
    else:
        set_plain_headers(response, {"vary": ("Vary", "Cookie")})


def is_public(response: HttpResponseBase) -> bool:
    """Whether a shared cache is invited to keep the response, which it might do with our cookie in it."""
    cache_control = plain_header(response, "cache-control").lower()
    return "public" in cache_control or "s-maxage" in cache_control
