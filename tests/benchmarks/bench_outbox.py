"""Outbox

Times are for each event, in one process. A subscriber's time includes the relay, which also writes the
event's stream. django-jaiminho has no async form, so async code calls it in a thread.
"""

import logging
import time
from functools import partial

import pytest
import structlog
from asgiref.sync import sync_to_async
from celery import Celery
from django.db import transaction

from django_redisops import outbox
from tests.benchmarks.calls import atomically, relay, worker
from tests.benchmarks.floors import Table
from tests.benchmarks.harness import LARGE, SMALL, Floor, Peer, Tenth
from tests.benchmarks.outbox_peer import NAME, TOPIC, fill_outbox, to_nobody
from tests.benchmarks.timing import Work
from tests.outbox.support import undelivered

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

ROUNDS = 5


def test_publishing(bench, jaiminho):
    table = Table()

    def contenders(wrap, data):
        ours = partial(outbox.publish, TOPIC, data, key="order:7")
        theirs, floor = partial(jaiminho.publish, data), partial(table.insert, data)
        return wrap(ours), Peer(NAME, wrap(theirs), 2), Floor("one INSERT", wrap(floor))

    bench.compare_payloads("`publish`", partial(contenders, Work))
    bench.compare(
        "`publish`, 20 to a transaction", *contenders(lambda call: Work(atomically(call, 20), 20), SMALL)
    )
    theirs = Peer(NAME, partial(sync_to_async(jaiminho.publish), SMALL))
    bench.compare("`apublish`", partial(outbox.apublish, TOPIC, SMALL, key="order:7"), theirs)


def test_the_stream_relay(bench, jaiminho, raw, client):
    table = Table()

    def bare_relay():
        for batch in table.batches():
            raw.pipeline([("XADD", "bare", "*", "data", data) for data in batch])

    def contenders(data):
        count = 20_000 if data is SMALL else 2000 if data is LARGE else 200

        def relaying(count):
            def fill():
                fill_outbox(count, data)
                added.append(count)

            return Work(relay, count, fill, lambda: not undelivered())

        floor = Floor("bare batches", Work(bare_relay, count, lambda: table.refill([data] * count)))
        tenth = [Tenth("events", relaying(count // 10))] if data is SMALL else []
        return relaying(count), jaiminho.relaying(data, 30 if data is SMALL else 1), floor, *tenth

    added = []
    bench.compare_payloads("Relay to a stream", contenders, rounds=ROUNDS)
    assert client.xinfo_stream(outbox.stream_key(TOPIC))["entries-added"] == sum(added)


@pytest.mark.parametrize("kind", ["sync", "async", "atomic"])
def test_a_subscriber(bench, jaiminho, kind):
    seen = []

    async def asee(event):
        seen.append(event.id)

    def see(event):
        seen.append(event.id)

    outbox.subscriber(TOPIC, name="bench", atomic=kind == "atomic")(asee if kind == "async" else see)

    def delivering(count):
        return Work(
            lambda: (relay(), worker("bench")()),
            count,
            lambda: (seen.clear(), fill_outbox(count)),
            lambda: len(seen) == count,
        )

    count = 5000 if kind == "sync" else 1000
    rivals = jaiminho.relaying(deliver=to_nobody), Tenth("events", delivering(count // 10))
    bench.compare(f"Subscriber, {kind}", delivering(count), *rivals, rounds=3)


def test_celery(bench, install, plain_redis, client):
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    install("django_celery_outbox")
    from django_celery_outbox.app import OutboxCelery
    from django_celery_outbox.models import CeleryOutbox
    from django_celery_outbox.relay import Relay, RelayConfig

    options, name = {"broker": plain_redis.url, "set_as_current": False}, "django-celery-outbox"
    ours = Celery("bench", amqp="django_redisops.contrib.celery:OutboxAMQP", **options)
    theirs, direct = OutboxCelery("peer", **options), Celery("direct", **options)
    their_relay = Relay(theirs, RelayConfig.init(batch_size=500, idle_time=0.001))

    def sending(app, data, count=20):
        return atomically(lambda: app.send_task("mail", [data]), count)

    def relay_theirs():
        while CeleryOutbox.objects.exists():
            their_relay._processing()

    def relaying(app, call, count):
        def fill():
            client.delete("celery")
            sending(app, SMALL, count)()

        return Work(call, count, fill, lambda: client.llen("celery") == count)

    rivals = Peer(name, relaying(theirs, relay_theirs, 500), 3), Tenth("tasks", relaying(ours, relay, 200))
    bench.compare("Relay a Celery task", relaying(ours, relay, 2000), *rivals, rounds=ROUNDS)
    bench.compare_payloads(
        "Send a Celery task",
        lambda data: (
            Work(sending(ours, data), 20),
            Peer(name, Work(sending(theirs, data), 20)),
            Floor("no outbox", Work(sending(direct, data), 20)),
        ),
        rounds=9,
    )


def test_commit_to_stream_when_idle(bench, processes, client):
    processes.manage("redisops_outbox")
    cursor = {(key := outbox.stream_key(TOPIC)): "0"}

    def commit_and_wait():
        with transaction.atomic():
            outbox.publish(TOPIC, SMALL)
            started = time.perf_counter()
        ((_, ((cursor[key], _),)),) = client.xread(cursor, block=4000) or client.xread(cursor, block=4000)
        return time.perf_counter() - started

    work = Work(commit_and_wait, before=lambda: time.sleep(0.05), clocked=True, counted=False)
    bench.compare("From commit to stream, idle relay", work, within=0.02, rounds=41)
