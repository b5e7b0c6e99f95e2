"""`make bench` runs the `bench_*.py` files here. A missed target fails its benchmark."""

import pytest
from django.conf import settings as django_settings

from django_redisops import conf
from django_redisops.testing import PrivateRedis
from tests.benchmarks.harness import Result

_lines = []


@pytest.fixture(scope="package", autouse=True)
def plain_redis(shared_redis):
    """A standalone server, which every peer supports."""
    with PrivateRedis() as server:
        django_settings.REDISOPS["URL"] = server.url
        conf.reset()
        yield server
    django_settings.REDISOPS["URL"] = shared_redis.url


class Report:
    def __init__(self):
        self.results = []

    def compare(self, name, *, ours, peer, theirs, target=None, goal=None):
        self.results.append(Result(name, peer, ours, theirs, target, goal))
        _lines.append(str(self.results[-1]))

    def note(self, line):
        _lines.append(line)

    def assert_targets_met(self):
        assert [str(result) for result in self.results if not result.met] == []


@pytest.fixture
def report():
    return Report()


def pytest_terminal_summary(terminalreporter):
    if _lines:
        terminalreporter.section("benchmarks")
        for line in _lines:
            terminalreporter.line(line)
