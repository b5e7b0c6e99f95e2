import socket
from datetime import timedelta

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.views.debug import ExceptionReporter

from django_redisops import conf
from django_redisops.apps import _hide_urls
from django_redisops.core import Command, key_prefix
from django_redisops.core.endpoint import configured_endpoint, parse_endpoint
from django_redisops.testing import PrivateRedis


def problems():
    return {f"{message.id} {message.msg} {message.hint}" for message in checks.run_checks(tags=["redisops"])}


@pytest.mark.parametrize("given", [90, 90.0, "90", " 90 ", timedelta(minutes=1.5)])
def test_durations_as_people_write_them(given):
    assert conf.seconds(given) == 90


@pytest.mark.parametrize("given", [0, -1, "soon", None, True, float("nan"), float("inf"), 10**400, [1]])
def test_a_bad_duration_is_named(given):
    with pytest.raises(ValueError, match="lease must be seconds"):
        conf.seconds(given, "lease")


def test_the_test_settings_pass_the_checks():
    assert problems() == set()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"SESION_LOCK_WAIT": 1}, 'Did you mean "SESSION_LOCK_WAIT"'),
        ({"prefix": "a"}, 'Did you mean "PREFIX"'),
        ({"SESSION_LOCK_LEASE": "long"}, 'REDISOPS["SESSION_LOCK_LEASE"]'),
        ({"SESSION_FALLBACK_ENGINE": "no.such.engine"}, 'REDISOPS["SESSION_FALLBACK_ENGINE"]'),
        ({"SESSION_READONLY": 5}, 'REDISOPS["SESSION_READONLY"]'),
        ({"PREFIX": "{shop}"}, 'REDISOPS["PREFIX"]'),
        ({"MAX_CONNECTIONS": 0}, 'REDISOPS["MAX_CONNECTIONS"]'),
        ({"URL": "localhost:6379"}, 'REDISOPS["URL"] is not a Redis URL'),
    ],
)
def test_an_unknown_key_or_bad_value_fails_the_check_by_name(configure, options, expected):
    configure(**options)
    (problem,) = problems()
    assert expected in problem


def test_settings_that_are_no_dict_fail_the_check(settings):
    settings.REDISOPS = "redis://127.0.0.1"
    assert any("must be a dict" in problem for problem in problems())


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@host",
        "redis://:hunter2/x@host",
        "redis://:hunter2#x@host",
        "redis://:hunter2@host/one",
    ],
)
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(ImproperlyConfigured) as caught:
        parse_endpoint(url)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


def test_the_debug_page_hides_the_url(settings, rf):
    settings.REDISOPS = {"URL": "redis://:" + "hunter2@host"}
    settings.REDIS_URL = "redis://:" + "hunter2@host"
    _hide_urls()
    report = ExceptionReporter(rf.get("/"), ValueError, ValueError(), None)
    assert "hunter2" not in report.get_traceback_html() + report.get_traceback_text()
    assert configured_endpoint().options["password"] == "hunter2"


def test_the_server_comes_from_the_first_source_that_names_one(settings, monkeypatch):
    settings.REDISOPS = {"URL": ""}
    assert configured_endpoint() is None
    settings.CACHES = {
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": "redis://a,redis://b",
        }
    }
    assert configured_endpoint().options["host"] == "a"
    monkeypatch.setenv("REDIS_URL", " REDIS://environment/3\n")
    conf.reset()
    assert configured_endpoint().options == {"host": "environment", "db": 3}
    settings.REDISOPS = {"URL": "unix:///run/redis.sock?db=2"}
    assert configured_endpoint().options == {"path": "/run/redis.sock", "db": 2}


def test_a_caches_tls_and_sentinel_options_carry_over(settings):
    settings.REDISOPS = {}
    options = {
        "PASSWORD": "secret",
        "SENTINELS": [("one", 26379)],
        "SENTINEL_KWARGS": {"password": "other"},
        "CONNECTION_POOL_KWARGS": {"ssl_ca_certs": "/ca.pem", "max_connections": 1},
    }
    settings.CACHES = {
        "default": {
            "BACKEND": "django_redis.cache.RedisCache",
            "LOCATION": "rediss://Main/1",
            "OPTIONS": options,
        }
    }
    endpoint = configured_endpoint()
    assert endpoint.options == {"host": "Main", "db": 1, "password": "secret", "ssl_ca_certs": "/ca.pem"}
    assert (endpoint.tls, endpoint.sentinels, endpoint.sentinel_options) == (
        True,
        (("one", 26379),),
        {"password": "other"},
    )


def test_the_default_caches_password_opens_a_real_server(settings):
    with PrivateRedis("--requirepass", "p@ss") as server:
        settings.REDISOPS = {}
        settings.CACHES = {
            "default": {
                "BACKEND": "django_redis.cache.RedisCache",
                "LOCATION": server.url,
                "OPTIONS": {"PASSWORD": "p@ss"},
            }
        }
        assert Command("PING").perform() == b"PONG"


def test_the_default_prefix_tells_sites_apart(settings, monkeypatch):
    monkeypatch.setattr("django_redisops.core.keys.test_suffix", "")
    settings.REDISOPS = {}
    prefixes = set()
    for engine, name in [
        ("postgresql", "shop"),
        ("postgresql", "staging"),
        ("sqlite3", "/a/db"),
        ("sqlite3", "/b/db"),
    ]:
        with monkeypatch.context() as patch:
            patch.setitem(settings.DATABASES, "default", {"ENGINE": engine, "NAME": name})
            conf.reset()
            prefixes.add(key_prefix())
    assert len(prefixes) == 4
    assert "tests:shop:" in prefixes
    settings.APP_URL = "https://user:secret@Shop.example:8443/eu/"
    assert key_prefix() == "shop.example:8443/eu:"


def test_check_migrate_and_collectstatic_open_no_connection(processes, configure, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        configure(URL=f"redis://127.0.0.1:{listener.getsockname()[1]}")
        processes.python(
            "from django.core.management import call_command as call\n"
            "call('check'); call('migrate'); call('collectstatic', '--noinput')",
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
            STATIC_ROOT=str(tmp_path / "static"),
            SESSION_ENGINE="django_redisops.sessions",
            MIDDLEWARE=[
                "django_redisops.sessions.SessionMiddleware",
                "django.contrib.auth.middleware.AuthenticationMiddleware",
                "django.contrib.messages.middleware.MessageMiddleware",
            ],
        ).finish()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
