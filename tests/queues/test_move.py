import contextlib
import io
import signal

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from django_redisops.core import Command
from django_redisops.exceptions import RedisUnavailable
from django_redisops.queues import DeadLetters, Push, Queue, current_message, queue_stats, run_due, unregister
from django_redisops.queues.messages import State
from django_redisops.queues.moving import Mover
from django_redisops.queues.moving_delayed import peek
from django_redisops.testing import PrivateRedis
from django_redisops.workers import live_workers
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=["default", "other"])
committing = pytest.mark.django_db(transaction=True, databases=["default", "other"])
both_stores = pytest.mark.parametrize("store", ["sql", "redis"])


@pytest.fixture
def make():
    """Declare a queue that collects the messages it handles in `.seen`, as pushes."""
    names = []

    def declare(name, store, handler=None, **options):
        names.append(name)
        queue = Queue(name, store=store, **options)
        queue.seen = []
        queue.handler(handler or (lambda payload: queue.seen.append(current_message().as_push())))
        return queue

    yield declare
    for name in names:
        unregister(name)


@pytest.fixture
def far():
    with PrivateRedis() as server:
        yield server


def move(*arguments):
    call_command("redisops_move", *arguments, stdout=(out := io.StringIO()))
    return out.getvalue()


def handled(queue):
    run_due([queue])
    return [push.payload for push in queue.seen]


def explode(payload):
    raise KeyError(payload)


@both_stores
def test_fanning_out_keeps_order_priority_keys_and_delay(make, store):
    source, targets = make("old", store, order="lifo"), [make("a", "sql"), make("b", "redis")]
    pushes = [Push(n) for n in range(30)] + [
        Push("d", dedupe="é {k}"),
        Push("w", debounce="k", shard_key="s"),
    ]
    source.push_many([*pushes, urgent := Push("urgent", priority=9)])
    source.push("later", delay=3600, priority=2, dedupe="x")
    assert "Moved 34 messages" in move("old", "--to", "a", "--to", "B", "--to", "a@sql")
    assert source.depth() == 0
    assert source.push("the key is free", dedupe="x")
    for target in targets:
        run_due([target])
        assert target.seen == [urgent, *pushes]
        ((message, left),) = peek(target.store_for(None), 0, State.DELAYED, 0, 10)
        assert message.as_push() == Push("later", priority=2, dedupe="x")
        assert 3500 < left < 3600


@both_stores
def test_a_retrying_head_stays_ahead_in_its_ordered_shard(make, store):
    source = make("old", store, explode, ordered=True, shards=3, retries=[3600])
    target = make("new", "redis", ordered=True, shards=2)
    source.push_many([Push([key, n], shard_key=key) for n in range(5) for key in "abcdef"])
    with pytest.raises(KeyError):
        run_due([source])
    move("old", "--to", "new")
    seen = handled(target)
    assert all([n for each, n in seen if each == key] == list(range(5)) for key in "abcdef")


@both_stores
def test_a_retry_keeps_its_wait_and_does_not_replace_a_newer_twin(make, store):
    source, target = make("old", store, explode, retries=[3600]), make("new", "sql")
    source.push("older", debounce="k")
    with pytest.raises(KeyError):
        run_due([source])
    source.push("newer", debounce="k")
    move("old", "--to", "new")
    assert (source.depth(), list(target.pending()), queue_stats(target).delayed) == (0, ["newer"], 1)


@both_stores
def test_a_payload_that_is_debounced_in_transit_is_not_lost(make, store, monkeypatch):
    source, target = make("old", store), make("new", "redis")
    source.push("first", debounce="k", delay=3600)
    mover = Mover("old", ["new"])
    deliver = mover._deliver
    monkeypatch.setattr(mover, "_deliver", lambda it: (deliver(it), source.push("second", debounce="k")))
    mover.work(10)
    monkeypatch.undo()
    mover.work(10)
    assert (source.depth(), list(target.pending())) == (0, ["second"])


@both_stores
def test_what_one_target_refuses_stays_in_the_source(make, store):
    source, easy, strict = make("old", store), make("easy", "sql"), make("strict", "sql", ordered=True)
    source.push_many([Push(1), Push(2, priority=1), Push(3, priority=1, delay=600), Push(4, delay=900)])
    with pytest.raises(CommandError, match=r"2 messages stay.*have no priority"):
        move("old", "--to", "easy", "--to", "strict")
    assert sorted(easy.pending()) == sorted(strict.pending()) == [1, 4]
    assert ([letter.payload for letter in DeadLetters(source).page()], list(source.pending())) == ([2], [3])


def test_between_stores_databases_and_servers(make, far, monkeypatch):
    queue = make("jobs", "sql", shards=3)
    queue.push_many([*range(20), Push(20, delay=3600)])
    monkeypatch.setenv("FAR", far.url)
    hops = [
        "jobs",
        "jobs@redis",
        f"jobs@{far.url}",
        "undeclared@env:FAR",
        "jobs@sql:other",
        "jobs@sql:default",
    ]
    for source, target in zip(hops, [hops[1], far.url, *hops[3:]], strict=False):
        assert "Moved 21 messages" in move(source, "--to", target)
    assert (sorted(handled(queue)), queue.depth()) == (list(range(20)), 1)


@both_stores
def test_a_target_that_is_down_costs_no_message_and_duplicates_none_elsewhere(make, store, far):
    source, near = make("old", store), make("near", "sql")
    source.push_many(range(5))
    mover = Mover("old", ["near", f"away@{far.url}"])
    far.stop()
    for _ in range(3):
        with pytest.raises(RedisUnavailable):
            mover.work(10)
    far.start()

    def finished():
        with contextlib.suppress(RedisUnavailable):
            return not mover.work(10)

    eventually(finished)
    assert sorted(near.pending()) == sorted(mover.targets[1].pending()) == list(range(5))
    far.stop()
    source.push(5)
    with pytest.raises(CommandError):
        move("old", "--to", f"away@{far.url}")
    assert queue_stats(source).ready == 1


def test_a_queue_is_not_moved_onto_itself_under_another_url(make, own_redis):
    make("jobs", "redis").push(1, dedupe="k")
    make("rows", "sql")
    for source, target in [("jobs", f"{own_redis.url}?client_name=alias"), ("rows", "sql:default")]:
        with pytest.raises(CommandError, match="same queue"):
            move(source, "--to", target)


@committing
def test_a_queue_is_not_moved_onto_itself_under_another_alias(processes):
    databases = dict.fromkeys(("default", "pooled"), connection.settings_dict)
    mover = processes.manage("redisops_move", "jobs@sql:default", "--to", "sql:pooled", DATABASES=databases)
    assert mover.wait(60) == 1
    assert "same queue" in mover.output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["old", "--to", "nope"], "No queue is named 'nope'"),
        (["old", "--to", "new@sql:nope"], "Target 1 is not"),
        (["old", "--to", "new@env:NOT_SET_ANYWHERE"], "not set"),
        (["old", "--to", "user:hunter2@127.0.0.1"], "Target 1 is not"),
        (["old", "--to", "new@redis://:hunter2#@127.0.0.1:x"], "not a Redis URL"),
        (["redis://:hunter2@127.0.0.1:x", "--to", "old"], "not a Redis URL"),
        (["old", "--to", "redis", "redis://:hunter2@127.0.0.1:x"], "unrecognized"),
    ],
)
def test_bad_addresses_are_explained_without_their_password(make, arguments, complaint):
    make("old", "sql")
    with pytest.raises(CommandError, match=complaint) as caught:
        move(*arguments)
    assert "hunter2" not in str(caught.value)


@committing
@both_stores
def test_following_survives_a_kill_and_never_shows_the_password(make, store, far, processes):
    Queue("away", store="redis", register=False).detached(url=far.url).store_for(None).send(
        [Command("ACL", "SETUSER", "mover", "on", ">hunter2", "~*", "&*", "+@all")]
    )
    url = far.url.replace("://", "://mover:hunter2@")
    source = make("old", store)
    arrived = Queue("away", store="redis", register=False).detached(url=far.url)
    code = (
        "from django.core.management import call_command; from django_redisops.queues import Queue\n"
        f"Queue('old', store={store!r}, lease=1)\n"
        f"call_command('redisops_move', 'old', '--to', 'away@{url}', '--follow')"
    )
    source.push_many(range(4000))
    first = processes.python(code)
    eventually(arrived.depth, explain=lambda: first.output)
    first.kill()
    second = processes.python(code)
    eventually(lambda: "started" in second.output, explain=lambda: second.output)
    source.push(4000)
    eventually(lambda: not source.depth())
    assert set(arrived.pending()) == set(range(4001))
    shown = repr(live_workers())
    second.send_signal(signal.SIGTERM)
    assert "away@" in shown
    assert "hunter2" not in shown + first.output + second.finish()
