"""The plugin and the runner, as a project that uses the app meets them."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

SETTINGS = """
SECRET_KEY = "x"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_redisops"]
DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}}}
MIDDLEWARE = ["django_redisops.ratelimit.RateLimitMiddleware"]
ROOT_URLCONF = "site_urls"
TEST_RUNNER = "django_redisops.testing.TestRunner"
REDISOPS = {{"URL": {url!r}, "PREFIX": "site", "RATE_LIMIT": "2/365d"}}
"""
URLS = """
from django.http import HttpResponse
from django.urls import path
urlpatterns = [path("", lambda request: HttpResponse())]
"""
TESTS = """
import os, pathlib
from django.conf import settings
from django.test import TestCase, override_settings
from django_redisops.core import key_prefix
from django_redisops.locks import Lock

class Base:
    def statuses(self):
        return [self.client.get("/").status_code for _ in range(3)]

    def test_limits_are_on_and_start_afresh(self):
        pathlib.Path(f"prefix-{os.getpid()}").write_text(key_prefix())
        assert self.statuses() == [200, 200, 429]
        assert Lock("never released").acquire(wait=0)

    test_again = test_limits_are_on_and_start_afresh

    def test_a_setting_turns_them_off(self):
        with override_settings(REDISOPS={**settings.REDISOPS, "RATE_LIMIT_ENABLED": False}):
            assert self.statuses() == [200, 200, 200]
"""
CASES = "".join(f"class Test{number}(Base, TestCase): pass\n" for number in range(6))
MARKED = """
import pytest

@pytest.mark.no_rate_limits
def test_a_marker_turns_them_off(client):
    assert [client.get("/").status_code for _ in range(3)] == [200, 200, 200]
"""
COMMANDS = {
    "pytest": ["pytest", "--numprocesses", "2", "--strict-markers"],
    "manage.py test": ["django", "test", "--parallel", "2"],
}


@pytest.fixture
def run_site_tests(tmp_path):
    def run(command, url):
        (tmp_path / "site_settings.py").write_text(SETTINGS.format(url=url))
        (tmp_path / "site_urls.py").write_text(URLS)
        (tmp_path / "test_site.py").write_text(TESTS + CASES + MARKED)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        environment |= {"DJANGO_SETTINGS_MODULE": "site_settings", "PYTHONPATH": str(ROOT)}
        result = subprocess.run(
            [sys.executable, "-m", *command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        output = result.stdout + result.stderr
        assert result.returncode == 0, output
        assert "19 passed" in output or "Ran 18 tests" in output

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_processes_and_tests_are_kept_apart_on_a_shared_server(
    run_site_tests, own_redis, raw_redis, tmp_path, name
):
    raw_redis.set("site:development-data", "kept")
    run_site_tests(COMMANDS[name], own_redis.url)
    prefixes = [path.read_text() for path in tmp_path.glob("prefix-*")]
    assert len(set(prefixes)) == len(prefixes)
    assert all(prefix.startswith("site:test-") for prefix in prefixes)
    assert raw_redis.keys() == [b"site:development-data"]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_private_redis_takes_the_configured_ones_place(run_site_tests, own_redis, raw_redis, name):
    run_site_tests([*COMMANDS[name], "--private-redis"], own_redis.url)
    assert raw_redis.info("stats")["total_connections_received"] == 1
