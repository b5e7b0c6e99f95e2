"""What only the SQL store does: transactions and databases."""

import asyncio
import time

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_redisops.models import QueueMessage
from django_redisops.queues import DeadLetters, Queue, consumers, run_due
from django_redisops.queues.feed import Feed
from django_redisops.workers import Role, Worker
from tests.support.waiting import eventually, in_parallel

pytestmark = [
    pytest.mark.django_db(transaction=True, databases=["default", "other"]),
    pytest.mark.parametrize("store", ["sql"]),
]


def test_parallel_pushes_of_one_key_make_one_message(declare):
    queue = declare()
    assert sum(map(bool, in_parallel(lambda n: queue.push(n, dedupe="k"), 8))) == 1
    assert len(set(in_parallel(lambda n: queue.push(n, debounce="k"), 8))) == 1
    assert queue.depth() == 2


def test_a_twin_that_the_transaction_cannot_see_is_a_duplicate_and_spoils_nothing(declare):
    queue = declare()
    with transaction.atomic():
        if connection.vendor == "postgresql":
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            assert not Group.objects.exists()
        in_parallel(lambda n: queue.push("first", dedupe="k"), 1)
        assert queue.push("second", dedupe="k") is None
        assert queue.push_many(["third"], dedupe="k") == 0
        Group.objects.create(name="kept")
    assert (Group.objects.count(), list(queue.pending())) == (1, ["first"])


@pytest.mark.parametrize("many", [False, True])
def test_debouncing_a_twin_that_the_transaction_cannot_see_spoils_nothing(declare, many):
    queue = declare()
    with transaction.atomic():
        if connection.vendor == "postgresql":
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            assert not Group.objects.exists()
        in_parallel(lambda n: queue.push("first", debounce="k"), 1)
        assert queue.push_many(["second"], debounce="k") if many else queue.push("second", debounce="k")
        assert queue.push("third", debounce="k")
        assert "third" in queue.pending()  # It commits with the transaction, whatever happens afterwards.
        Group.objects.create(name="kept")
    run_due([queue])
    assert (Group.objects.count(), queue.seen, queue.depth()) == (1, ["third"], 0)


def test_an_ordered_shard_waits_while_a_pusher_has_locked_its_head(declare):
    queue = declare(ordered=True)
    queue.push("stale", debounce="k")
    queue.push("second")
    with transaction.atomic():
        queue.push("first", debounce="k")
        if connection.vendor != "sqlite":  # Where nobody else can write meanwhile.
            assert in_parallel(lambda n: run_due([queue]), 1) == [0]
    run_due([queue])
    assert queue.seen == ["first", "second"]


def test_messages_pushed_to_another_database_are_run_from_there(declare):
    queue = declare()
    with transaction.atomic("other"):
        queue.push("there", using="other")
        cancelled = queue.push("never", using="other")
    queue.push("here")
    assert (QueueMessage.objects.using("other").count(), queue.depth()) == (2, 3)
    assert queue.cancel(cancelled)
    run_due([queue])
    assert sorted(queue.seen) == ["here", "there"]
    with pytest.raises(ValueError, match="not kept in the database 'nowhere'"):
        queue.push(1, using="nowhere")


def test_an_atomic_handlers_writes_are_undone_when_it_fails(declare):
    queue = declare(handler=False, retries=[])

    @queue.handler(atomic=True)
    def write(name):
        Group.objects.create(name=name)
        assert name == "good"

    queue.push_many(["good", "bad"])
    with pytest.raises(AssertionError):
        run_due([queue])
    assert [group.name for group in Group.objects.all()] == ["good"]
    assert (queue.depth(), DeadLetters(queue).count()) == (0, 1)


def test_an_atomic_handler_on_a_snapshot_outlasts_its_lease_and_commits(declare):
    queue = declare(handler=False, retries=[], lease=0.01)
    store = queue.store_for(None)

    def meanwhile(_):
        time.sleep(0.02)  # The lease that came with the claim ends.
        batch.store = Queue("work", lease=600, register=False).store_for(None)
        batch._renewed_at -= 600
        batch.keep_alive()
        batch.store = store
        return store.survey([0])

    @queue.handler(atomic=True)
    def write(name):
        if connection.vendor == "postgresql":
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        Group.objects.create(name=name)
        if connection.vendor != "sqlite":  # Where nobody else can write meanwhile.
            ((ready, next_due),) = in_parallel(meanwhile, 1)
            assert (ready, 500 < next_due <= 600) == ([], True)

    queue.push("once")
    batch = Feed(store, queue.consumer).claim(1)
    batch.run(Role())
    batch.settle()
    assert (batch.error, Group.objects.count(), queue.depth()) == (None, 1, 0)


def test_an_atomic_handlers_message_comes_back_once_its_worker_stops_renewing(declare):
    queue = declare(lease=0.05)
    store = queue.store_for(None)
    queue.push(1)
    store.claim(0, 1, 7)
    store.vouch_for(7)
    eventually(lambda: run_due([queue]))
    assert queue.seen == [1]


def test_an_outcome_is_stored_although_postgresql_ended_its_idle_transaction(declare, monkeypatch):
    queue = declare(handler=lambda payload: 1 / 0, retries=[], lease=0.2)
    store, stalls = queue.store_for(None), [0.3]
    move = store._move
    monkeypatch.setattr(
        store, "_move", lambda *args: time.sleep(stalls.pop() if stalls else 0) or move(*args)
    )
    queue.push(1)
    Worker(consumers([queue]), once=True).run()
    assert DeadLetters(queue).count() == 1


def test_async_twins(declare):
    async def use(queue):
        sent = await queue.apush(1)
        return await queue.apush_many([2, 3]), await queue.acancel(sent), await queue.adepth()

    assert async_to_sync(use)(declare()) == (2, True, 2)
    assert asyncio.run(use(declare("fast", store="redis"))) == (2, True, 2)
