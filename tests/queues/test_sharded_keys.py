"""A dedupe or debounce key holds over all of a queue's shards."""

import pytest

from django_redisops.core import run
from django_redisops.queues import Push, run_due
from tests.support.waiting import in_parallel

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("router", ["modulus", int])
def test_twins_that_are_routed_apart_still_meet(declare, router):
    queue = declare(shards=4, router=router)
    where = {n: {"shard_key": n} if router == "modulus" else {} for n in range(8)}
    assert [bool(queue.push(n, dedupe="k", **where[n])) for n in range(3)] == [True, False, False]
    assert queue.push(3, dedupe="k") is None
    assert len({queue.push(n, debounce="k", **where[n]) for n in (1, 2, 3)}) == 1
    assert run(queue.debounced("k")) == [3]
    assert queue.push_many(Push(n, dedupe="k" if n < 5 else "new", **where[n]) for n in range(8)) == 1
    run_due([queue])
    assert sorted(queue.seen) == [0, 3, 5]
    assert queue.push(6, dedupe="k", **where[6])
    assert len(queue.store_for(None).claim(2, 1, 1)) == 1


def test_a_follow_up_waits_for_its_twin_in_another_shard(declare):
    queue = declare(shards=2, router="modulus")
    store = queue.store_for(None)
    queue.push(1, debounce="k", shard_key=0)
    running = store.claim(0, 1, 1)
    queue.push(2, debounce="k", shard_key=1)
    assert run_due([queue]) == 0
    store.settle(running, [], 1)
    run_due([queue])
    assert queue.seen == [2]


@pytest.mark.parametrize("shards", [2, 5])
def test_keys_hold_when_the_number_of_shards_changes(declare, shards):
    pushes = [Push(n, dedupe=n) for n in range(30)]
    assert declare(shards=4).push_many(pushes) == 30
    assert declare(shards=shards).push_many(pushes) == 0


@pytest.mark.django_db(transaction=True)
def test_parallel_pushes_to_different_shards_make_one_message(declare):
    queue = declare(shards=8, router="modulus")
    in_parallel(lambda n: [queue.push(key, dedupe=key, shard_key=n) for key in range(20)], 8)
    assert sorted(queue.pending()) == list(range(20))
