"""A prefix for each test process, and a clean slate for each test."""

import contextlib
import os
import secrets
import shutil
import weakref

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from django_redisops import conf
from django_redisops.core import Server, keys, run
from django_redisops.core.private_dir import local_directory
from django_redisops.core.scanning import delete_matching
from django_redisops.core.server import close_server, known_servers
from django_redisops.exceptions import RedisUnavailable

_round_trips_when_clean: weakref.WeakKeyDictionary[Server, int] = weakref.WeakKeyDictionary()


def isolate_process() -> None:
    keys.test_suffix = os.environ[keys.TEST_SUFFIX_VARIABLE] = f"test-{secrets.token_hex(6)}"
    conf.reset()


def use_server(url: str) -> None:
    """Point the app at this server, also in tests that override REDISOPS without naming another."""
    settings.REDISOPS = {**conf.user_settings(), "URL": url}
    settings.REDIS_URL = os.environ["REDIS_URL"] = url
    conf.reset()


def clean_slate() -> None:
    """Delete what this test process stored. A test that did not use Redis costs no round trip."""
    for server in known_servers():
        if server.round_trips != _round_trips_when_clean.get(server, 0):
            try:
                run(delete_matching(f"*:{keys.test_suffix}:*"), server)
            except RedisUnavailable:
                close_server(server)  # One test's outage must not leave the breaker open for the next.
            _round_trips_when_clean[server] = server.round_trips
    with contextlib.suppress(ImproperlyConfigured):
        shutil.rmtree(local_directory(), ignore_errors=True)
    conf.reset()
