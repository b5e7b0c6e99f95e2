"""The pytest plugin. Installing the package registers it."""

from collections.abc import Iterator

import pytest
from django.apps import apps

from django_redisops.testing.isolation import clean_slate, isolate_process


def pytest_configure(config: pytest.Config) -> None:
    isolate_process()


@pytest.fixture(autouse=True)
def _redisops_clean_slate() -> Iterator[None]:
    yield
    if apps.ready and apps.is_installed("django_redisops"):
        clean_slate()
