import pytest

from django_redisops.queues import Queue, unregister


@pytest.fixture(params=["sql", "redis"])
def store(request):
    return request.param


@pytest.fixture
def declare(store):
    """Declare a queue on the test's store. Unless `handler` is False, its payloads collect in `.seen`."""
    names = []

    def make(name="work", *, handler=True, **options):
        names.append(name)
        unregister(name)
        queue = Queue(name, **{"store": store, **options})
        queue.seen = []
        if handler:
            queue.handler(queue.seen.append if handler is True else handler)
        return queue

    yield make
    for name in names:
        unregister(name)
