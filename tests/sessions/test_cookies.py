"""Properties of the session cookie, in both directions."""

import string
from unittest import mock

from django.http import HttpResponse
from django.http.cookie import parse_cookie
from django.test import Client, override_settings
from hypothesis import example, given, settings
from hypothesis import strategies as st

from django_redisops.core import key_prefix
from django_redisops.sessions import SessionStore, cookie
from tests.sessions.actions import put, read

PRINTABLE = st.characters(min_codepoint=32, max_codepoint=126)
HEADER_TEXT = st.text(st.characters(max_codepoint=255) | st.sampled_from('";=\\{}*| '), max_size=60)
KEY_LIKE = st.text(string.ascii_lowercase + string.digits, min_size=32, max_size=32)
ATTRIBUTES = st.fixed_dictionaries(
    {
        "domain": st.sampled_from([None, "example.com", ".example.com"]),
        "path": st.sampled_from(["/", "/shop/"]),
        "secure": st.booleans(),
        "httponly": st.booleans(),
        "samesite": st.sampled_from([None, False, "Lax", "strict", "None"]),
    }
)


@given(
    name=st.sampled_from(["sessionid", "__Host-id", "my.session"]),
    values=st.lists(KEY_LIKE | st.text(PRINTABLE, min_size=1), min_size=2, max_size=2),
    max_age=st.none() | st.integers(0, 10**9),
    attributes=ATTRIBUTES,
)
def test_the_cookie_is_the_one_django_would_set(name, values, max_age, attributes):
    changed = {f"SESSION_COOKIE_{key.upper()}": value for key, value in attributes.items()}
    responses = [HttpResponse() for _ in values]
    with override_settings(SESSION_COOKIE_NAME=name, **changed), mock.patch("time.time", return_value=2e9):
        for response, value in zip(responses, values, strict=True):
            cookie.set_cookie(response, value, max_age)
        for response, value in zip(responses, values, strict=True):
            expected = HttpResponse()
            expected.set_cookie(name, value, max_age=max_age, **attributes)
            assert response.cookies.output() == expected.cookies.output()
            assert parse_cookie(response.cookies[name].OutputString())[name] == value
            response.cookies[name]["path"] = "/edited"  # Later middleware must change only this response.


def send(header, action):
    return Client(headers={"cookie": header}).get("/do", **{"test.do": action})


def test_no_other_cookie_reaches_a_session_or_becomes_one(browser, raw_redis):
    real = browser.cookie
    near_misses = [real[:-1], real + "0", real.upper(), browser.keys[0], browser.keys[0][-33:-1]]

    @settings(max_examples=60)
    @given(HEADER_TEXT | KEY_LIKE | st.integers(0, len(near_misses) - 1).map(near_misses.__getitem__))
    @example("x" * 100_000)
    @example('"\\377\\000 {*}"')
    def check(value):
        header = f"sessionid={value}"
        assert send(header, read).json() is None
        assert raw_redis.keys(key_prefix() + "*") == [browser.keys[0].encode()]
        issued = send(header, put(n=1)).cookies["sessionid"].value
        assert issued not in header
        assert (SessionStore(issued).load(), browser.stored) == ({"n": 1}, {"n": 0})
        SessionStore(issued).delete()

    check()


def test_the_session_is_found_among_any_other_cookies(browser):
    others = HEADER_TEXT.filter(lambda text: "sessionid" not in text)

    @settings(max_examples=60)
    @given(others, others, st.sampled_from(["{}", '"{}"', " {} "]))
    def check(before, after, form):
        response = send(f"{before}; sessionid={form.format(browser.cookie)}; {after}", read)
        assert (response.json(), response.cookies["sessionid"].value) == (0, browser.cookie)
        assert not browser.is_locked

    check()
