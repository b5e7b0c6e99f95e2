"""The pytest plugin. Installing the package registers it."""

from collections.abc import Iterator

import pytest
from django.apps import apps
from django.test import override_settings

from django_redisops.conf import user_settings
from django_redisops.testing.isolation import clean_slate, isolate_process, use_server
from django_redisops.testing.private_redis import PrivateRedis


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("redisops").addoption(
        "--private-redis", action="store_true", help="start a throwaway Redis for django-redisops"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_rate_limits: turn django-redisops's rate limits off")
    isolate_process()


@pytest.fixture(scope="session", autouse=True)
def _redisops_private_redis(pytestconfig: pytest.Config) -> Iterator[None]:
    if not pytestconfig.getoption("--private-redis"):
        yield
        return
    with PrivateRedis() as server:
        use_server(server.url)
        yield


@pytest.fixture(autouse=True)
def _redisops_test(request: pytest.FixtureRequest) -> Iterator[None]:
    if request.node.get_closest_marker("no_rate_limits"):
        with override_settings(REDISOPS={**user_settings(), "RATE_LIMIT_ENABLED": False}):
            yield
    else:
        yield
    if apps.ready and apps.is_installed("django_redisops"):
        clean_slate()
