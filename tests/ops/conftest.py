import pytest

from django_redisops.queues import registered_queues, registry
from tests.queues.conftest import declare, store  # noqa: F401
from tests.support.browser import page  # noqa: F401


@pytest.fixture(autouse=True)
def only_our_queues(monkeypatch):
    """Other tests' modules declare queues as they are collected."""
    for queue in registered_queues():
        if queue.name != "redisops.visits":
            monkeypatch.delitem(registry.declared, queue.name.lower())
