"""One consumer, driven by hand."""

import time

import pytest

from django_redisops.exceptions import RedisUnavailable
from django_redisops.queues import consumers
from django_redisops.workers import Worker

pytestmark = pytest.mark.django_db


def test_a_rescued_batch_is_not_claimed_whole_again_for_each_of_its_messages(declare, monkeypatch):
    crashed = declare(handler=False, lease=0.001)
    crashed.push_many(range(60))
    crashed.store_for(None).claim(0, 60, 1)
    time.sleep(0.003)
    queue, claimed = declare(handler=False), []
    queue.batch_handler(size=60)(queue.seen.append)
    queue.push_many(range(60, 100))
    store = queue.store_for(None)
    claim = store.claim
    monkeypatch.setattr(store, "claim", lambda *args: claimed.append(claim(*args)) or claimed[-1])
    Worker(consumers([queue]), once=True).run()
    assert queue.seen[:60] == [[n] for n in range(60)]
    assert [n for batch in queue.seen[60:] for n in batch] == list(range(60, 100))
    assert len(queue.seen) <= 62
    assert sum(map(len, claimed)) <= 200


def test_a_paused_worker_stores_an_outcome_once_its_store_is_back(declare, monkeypatch):
    def unavailable(*args):
        raise RedisUnavailable("down")

    queue = declare(handler=False)
    queue.batch_handler(queue.seen.append)
    queue.push(1)
    (consumer,) = consumers([queue])
    with monkeypatch.context() as outage:
        outage.setattr(queue.store_for(None), "settle", unavailable)
        consumer.work(1)
        consumer.hand_back()
    assert queue.depth() == 1
    consumer.keep_alive()
    assert (queue.seen, queue.depth()) == ([[1]], 0)
