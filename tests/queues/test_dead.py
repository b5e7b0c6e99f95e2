import gc
import io
import json
import weakref

import pytest
from django.core.management import CommandError, call_command

from django_redisops.queues import DeadLetters, Queue, throughput, undeclared_queues, unregister
from django_redisops.queues.messages import Change, State
from django_redisops.queues.store import Tally
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db


def command(*arguments):
    output = io.StringIO()
    call_command(*arguments, stdout=output)
    return output.getvalue()


def bury(declare, count, **options):
    def handler(n):
        raise KeyError(n) if n % 3 else ValueError(f"order {n}\nis odd")

    queue = declare(handler=handler, retries=[], **options)
    queue.push_many(range(count))
    command("redisops_worker", "work", "--once")
    return queue


@pytest.mark.parametrize("shards", [1, 3])
def test_dead_letters_are_paged_grouped_retried_and_discarded(declare, shards):
    queue = bury(declare, 30, shards=shards)
    dead = DeadLetters(queue)
    pages = [letter for offset in range(0, 35, 7) for letter in dead.page(offset=offset, limit=7)]
    assert sorted(letter.payload for letter in pages) == list(range(30))
    assert [letter.died_at for letter in pages] == sorted((letter.died_at for letter in pages), reverse=True)
    keys, values = dead.groups()
    assert (keys.count, values.count, dead.get(values.latest.id)) == (20, 10, values.latest)
    assert sum(minute.failed for minute in throughput(queue)) == 30

    assert "Listed 10 of 30" in command("redisops_dead", "list", "work", "--group", values.group)
    assert "Traceback" in command("redisops_dead", "list", "work", keys.latest.id)
    assert len(json.loads(command("redisops_dead", "list", "work", "--json"))) == 30
    with pytest.raises(CommandError, match="--all"):
        command("redisops_dead", "discard")
    assert command("redisops_dead", "discard", "work", keys.latest.id) == "Discarded 1.\n"
    with pytest.raises(CommandError, match="not dead letters"):
        command("redisops_dead", "retry", "work", keys.latest.id)
    assert command("redisops_dead", "retry", "work", "--group", values.group) == "Retried 10.\n"
    assert sorted(queue.pending()) == list(range(0, 30, 3))
    assert (dead.discard([]), dead.discard(), dead.groups(), queue.depth()) == (0, 19, [], 10)


def test_dead_letters_are_bounded_by_count_and_by_age(declare):
    assert [letter.payload for letter in DeadLetters(bury(declare, 9, dead_max_count=2)).page()] == [8, 7]
    assert DeadLetters(declare(dead_max_age=3600)).prune() == 0
    dead = DeadLetters(declare(dead_max_age=0.001))
    eventually(lambda: dead.prune() == 2)


def test_messages_without_a_handler_are_kept_visibly(declare, store):
    bury(declare, 1)
    declare(handler=False).push(1)
    with pytest.raises(CommandError, match="has no handler"):
        command("redisops_worker", "work", "--once")
    assert undeclared_queues(store) == []
    unregister("work")
    assert [(queue.name, queue.depth()) for queue in undeclared_queues(store)] == [("work", 1)]


def test_workers_that_prune_at_once_keep_the_allowed_number(declare, monkeypatch):
    queue = declare(dead_max_count=3)
    queue.push_many(range(5))
    store = queue.store_for(None)
    store.settle([], [Change(message, State.DEAD) for message in store.claim(0, 5, 1)], 1)
    count = store.dead.count

    def count_before_a_rival_prunes():
        monkeypatch.undo()
        counted = count()
        DeadLetters(queue).prune()
        return counted

    monkeypatch.setattr(store.dead, "count", count_before_a_rival_prunes)
    DeadLetters(queue).prune()
    assert [letter.payload for letter in DeadLetters(queue).page()] == [4, 3, 2]


def test_stand_ins_for_undeclared_queues_are_not_kept(store):
    queue = Queue("gone", store=store, register=False)
    queue.push(1)
    queue.store_for(None).record(Tally(1, 1, 0, 0))
    (stand_in,) = map(weakref.ref, undeclared_queues(store))
    gc.collect()
    assert stand_in() is None
