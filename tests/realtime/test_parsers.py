"""Cursors and tokens, which strangers supply."""

import time
from datetime import timedelta
from urllib.parse import quote

import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.core import signing
from hypothesis import given
from hypothesis import strategies as st

from django_redisops import realtime
from django_redisops.realtime.cursors import InvalidCursor, format_cursor, parse_cursor
from django_redisops.realtime.names import channel_named

names = st.text(min_size=1, max_size=20) | st.text("aA%=, 2C\n", min_size=1, max_size=6)
A, B = channel_named("a"), channel_named("b")


@given(st.dictionaries(names.map(channel_named), st.integers(0, 10**18 - 1), min_size=1, max_size=6))
def test_a_cursor_is_header_safe_and_reads_back(positions):
    text = format_cursor(positions)
    assert text.isascii()
    assert text.isprintable()
    assert parse_cursor(text, list(positions)) == positions
    first = next(iter(positions))
    assert parse_cursor(text, [first]) == {first: positions[first]}


@given(st.text() | st.text("ab=,019 -%٣"))
def test_any_text_is_a_cursor_of_the_tokens_channels_or_a_clear_error(text):
    try:
        positions = parse_cursor(text, [A, B])
    except InvalidCursor:
        return
    assert set(positions) <= {A, B}
    assert all(0 <= seq < 10**18 for seq in positions.values())


@pytest.mark.parametrize(
    "text",
    [
        "7",
        "a",
        "a=",
        "=1",
        "a=-1",
        "a=٣",
        "a=1,a=2",
        "a=" + "9" * 19,
        pytest.param("a=1," * 10**6, id="huge"),
    ],
)
def test_malformed_cursors(text):
    with pytest.raises(InvalidCursor):
        parse_cursor(text, [A, B])


def test_cursors_as_people_type_them():
    assert parse_cursor(" 7\n", [A]) == {A: 7}
    assert parse_cursor("b=2, a=1", [A, B]) == {A: 1, B: 2}
    assert parse_cursor(" ", [A, B]) == {}


@given(st.lists(names, min_size=1, max_size=8, unique=True), st.data())
def test_a_token_reads_back_and_no_change_to_it_does(channels, data):
    token = realtime.token(None, channels)
    assert quote(token) == token
    assert realtime.read_token(token).channels == tuple(channels)
    start = data.draw(st.integers(0, 1000)) % (len(token) + 1)
    changed = token[:start] + data.draw(st.text(max_size=2)) + token[start + data.draw(st.integers(0, 3)) :]
    if changed.strip() != token:
        with pytest.raises(realtime.InvalidToken):
            realtime.read_token(changed)


@given(st.text(st.characters()))
def test_no_other_text_is_a_token(text):
    with pytest.raises(realtime.InvalidToken):
        realtime.read_token(text)


def test_a_token_names_its_user_and_its_end(configure):
    assert realtime.read_token(realtime.token(AnonymousUser(), "c")).user_id is None
    grant = realtime.read_token(realtime.token(User(pk=7), "orders:7"))
    assert (grant.user_id, grant.channels) == ("7", ("orders:7",))
    assert grant.expires_at == pytest.approx(time.time() + 300, abs=20)
    configure(REALTIME_TOKEN_LIFETIME="3600")
    assert realtime.read_token(realtime.token(None, "c")).expires_at > time.time() + 3500


def test_only_this_sites_keys_and_purpose_make_a_token(settings):
    token, old_key = realtime.token(None, "c"), settings.SECRET_KEY
    claims = {"u": None, "c": ["c"], "d": "default", "e": time.time() + 60}
    settings.SECRET_KEY = "another"
    for text in (token, signing.Signer(sep=".").sign_object(claims)):
        with pytest.raises(realtime.InvalidToken, match="not valid"):
            realtime.read_token(text)
    settings.SECRET_KEY_FALLBACKS = [old_key]
    assert realtime.read_token(token).channels == ("c",)


@pytest.mark.parametrize(
    ("user", "channels", "lifetime", "cause"),
    [
        (None, [], None, "at least one"),
        (None, map(str, range(10**9)), None, "at most 100"),
        (None, [f"{number:200}" for number in range(30)], None, "4,000"),
        (None, 7, None, "list of names"),
        (["c"], "c", None, "takes a user"),
        (None, "c", timedelta(days=2), "at most a day"),
        (None, "c", 0, "more than zero"),
    ],
)
def test_bad_token_arguments(user, channels, lifetime, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        realtime.token(user, channels, lifetime=lifetime)
