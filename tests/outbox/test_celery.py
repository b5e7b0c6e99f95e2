"""Celery through the outbox, with a real broker and real workers."""

import asyncio
import datetime
import os
import time
import uuid
from decimal import Decimal

import pytest
from celery import Celery, chain, chord, group
from django.db import OperationalError, connection, transaction
from kombu import Connection, Exchange, Queue, binding

from django_redisops import outbox
from django_redisops.contrib.celery.envelopes import describe, rebuild
from django_redisops.core import payloads
from django_redisops.models import Lease, OutboxMessage
from django_redisops.testing import PrivateRedis
from tests.outbox.celery_app import add, app, flaky, note, replaced, replaced_by_many, total, urgent
from tests.outbox.support import receipts, start_celery_worker, start_relay, streamed, undelivered
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.django_db(transaction=True, databases=["default", "other"]),
    pytest.mark.usefixtures("celery_redis"),
]
TOMORROW = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)


def at_broker(name="celery", celery=app):
    """Take the messages that the broker holds."""
    with celery.connection_for_write() as broker:
        queue = celery.amqp.queues[name](broker.default_channel)
        queue.declare()
        return list(iter(lambda: queue.get(no_ack=True, accept=["json", "pickle"]), None))


def arguments_at_broker():
    return [message.decode()[0][0] for message in at_broker()]


def another_app(name, **conf):
    celery = Celery(name, amqp="django_redisops.contrib.celery:OutboxAMQP", set_as_current=False)
    celery.conf.update(conf)
    return celery


def test_a_task_reaches_the_broker_only_once_its_transaction_commits(raw_redis):
    with transaction.atomic():
        note.delay("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        note.delay("committed")
        app.send_task("note", ["by name"])
    note.apply_async(["elsewhere"], outbox_using="other")
    assert at_broker() == []
    assert (outbox.relay_due("default"), outbox.relay_due("other")) == (2, 1)
    assert arguments_at_broker() == ["committed", "by name", "elsewhere"]
    assert streamed(raw_redis, "note") == []


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"serializer": "pickle", "compression": "gzip"},
        {"priority": 3, "expires": TOMORROW, "link": add.s(1)},
        {"headers": {"tenant": "é", "price": Decimal("1.5")}},
    ],
)
def test_the_broker_gets_the_same_message_as_without_the_outbox(options):
    def sent(**more):
        note.apply_async(["é"], task_id="one", **options, **more)
        outbox.relay_due()
        (message,) = eventually(at_broker)
        properties = message.properties | {
            "delivery_tag": None,
            "expiration": "expiration" in message.properties,
        }
        return message.decode(), message.content_type, message.headers, properties

    assert sent() == sent(outbox=False)
    assert OutboxMessage.objects.count() == 1


def test_a_relay_imports_celery_only_for_a_task(processes):
    relay = "import sys; from django_redisops import outbox; outbox.publish('a', 1); outbox.relay_due()"
    assert processes.python(f"{relay}; print('celery' in sys.modules)").finish().strip() == "False"


def test_a_task_can_opt_out():
    with transaction.atomic():
        urgent.delay()
        transaction.set_rollback(True)
    assert len(eventually(at_broker)) == 1


def test_routing_through_an_exchange():
    note.apply_async(queue="topical", exchange="topics", routing_key="mail.welcome")
    outbox.relay_due()
    assert (len(at_broker("topical")), at_broker()) == (1, [])


def test_declarations_survive_storage():
    bound = binding(Exchange("e", "topic", arguments={"a": 1}), routing_key="k")
    queue = Queue("q", bindings=[bound], max_priority=5, durable=False)
    rebuilt = rebuild(payloads.loads(payloads.dumps(describe(queue))))
    assert (rebuilt.name, rebuilt.max_priority, rebuilt.durable) == ("q", 5, False)
    assert [b.as_dict(recurse=True) for b in rebuilt.bindings] == [bound.as_dict(recurse=True)]


def test_a_connection_to_another_broker_is_used_as_given():
    with PrivateRedis() as elsewhere, app.connection_for_write(elsewhere.url) as broker:
        note.apply_async(connection=broker)
        assert broker.default_channel.client.llen("celery") == 1
    assert not OutboxMessage.objects.exists()


@pytest.mark.parametrize(
    "url",
    ["memory://", "redis://", "redis://localhost", "amqp://", "amqp://u:p@localhost/v", "amqp://a;amqp://b"],
)
def test_every_spelling_of_the_apps_own_broker_goes_through_the_outbox(url, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", url)
    monkeypatch.setattr(
        Connection, "_establish_connection", lambda self: pytest.fail("It went to the broker.")
    )
    celery = another_app("spelling")
    celery.send_task("note")
    celery.send_task("note", connection=celery.connection_for_write())
    assert OutboxMessage.objects.count() == 2


def test_delay_from_async_code():
    async def view():
        note.delay("async")

    asyncio.run(view())
    assert outbox.relay_due() == 1
    assert arguments_at_broker() == ["async"]


def test_with_the_database_down_a_task_outside_a_transaction_goes_to_the_broker():
    def fail(*arguments):
        raise OperationalError("gone")

    with connection.execute_wrapper(fail):
        note.delay("alone")
        with pytest.raises(OperationalError), transaction.atomic():
            note.delay("in a transaction")
    assert eventually(arguments_at_broker) == ["alone"]


def test_delay_succeeds_with_redis_down_and_a_redis_result_backend(celery_redis):
    with celery_redis.stopped():
        result = add.delay(1, 2)
        if "TEST_BROKER_URL" not in os.environ:
            outbox.relay_due()
            (waiting,) = outbox.backlog()
            assert (waiting.destination, waiting.pending, waiting.dead) == ("celery:outbox-tests", 1, 0)
    outbox.relay_due()
    assert [message.headers["id"] for message in at_broker()] == [result.id]


def test_a_poison_message_does_not_hold_up_the_others():
    for number in range(450):
        note.delay(number)
    ids = list(OutboxMessage.objects.order_by("id").values_list("id", flat=True))
    OutboxMessage.objects.filter(pk__in=[ids[1], ids[300]]).update(data="{}")
    outbox.relay_due()
    assert arguments_at_broker() == [number for number in range(450) if number not in (1, 300)]
    assert [int(letter.id) for letter in outbox.DeadLetters().page()] == [ids[300], ids[1]]


def test_a_declaration_that_the_broker_refuses_is_poison():
    note.apply_async(queue="topical")
    note.apply_async(queue=Queue("clashing", Exchange("topics", "fanout"), routing_key="other"))
    note.delay("after")
    outbox.relay_due()
    assert arguments_at_broker() == ["after"]
    (waiting,) = outbox.backlog()
    assert (waiting.pending, waiting.dead) == (0, 1)


def test_a_task_for_an_app_that_the_relay_cannot_find_waits(caplog):
    outbox.enqueue("celery:unknown", "note", {})
    outbox.relay_due()
    assert "OUTBOX_CELERY_APP" in caplog.text
    assert outbox.backlog()[0].pending == 1


def test_the_old_protocol_and_sent_events():
    celery = another_app("old", task_protocol=1, task_send_sent_event=True)
    celery.send_task("note", ["now"])
    celery.send_task("note", ["later"], countdown=600)
    assert outbox.relay_due() == 3
    assert [message.decode()["args"] for message in at_broker()] == [["now"]]


def test_real_work(processes, monkeypatch):
    """One worker serves all of these, since starting it takes most of the time."""
    start_relay(processes)
    start_celery_worker(processes)

    values = (Decimal("1.10"), uuid.uuid4(), datetime.datetime(2030, 1, 2, 3, 4, 5, 6, datetime.UTC))
    note.delay(*values)
    (received,) = eventually(lambda: receipts("note"), timeout=40)
    assert received == [repr(value) for value in values]

    with transaction.atomic():
        chained = chain(add.s(1, 2), add.s(3), add.s(4)).delay()
        grouped = group([add.s(n, n) for n in range(3)], app=app).delay()
        gathered = chord([add.s(n, n) for n in range(4)], total.s(), app=app).delay()
    assert (chained.get(30), grouped.get(30), gathered.get(30)) == (10, [0, 2, 4], 12)
    assert OutboxMessage.objects.filter(topic__in=["add", "total"]).count() == 11

    retried = flaky.delay()
    assert retried.get(30) == "done"
    assert receipts("flaky") == [[retried.id, attempt] for attempt in range(3)]
    assert OutboxMessage.objects.filter(topic="flaky").count() == 3
    assert eventually(lambda: receipts("note")[1:]) == [["2"]]  # The failed attempts' own tasks rolled back.
    assert replaced.delay().get(30) == 42
    for canvas, expected in [
        (chain(add.s(1, 2), add.s(3)), 6),
        (group([add.s(1, 2), add.s(3, 4)], app=app), [3, 7]),
        (chord([add.s(1, 2), add.s(3, 4)], total.s(), app=app), 10),
        (chain(group([add.s(1, 2), add.s(3, 4)], app=app), total.s(), add.s(1)), 11),
    ]:
        assert replaced_by_many.delay(canvas).get(30) == expected
    assert ["'rolled back'"] not in receipts("note")

    monkeypatch.delenv("CELERY_RESULT_BACKEND")
    caller = another_app("outbox-tests", result_backend="rpc://")
    caller.send_task("add", [1, 1])
    assert caller.backend.binding.name in OutboxMessage.objects.latest("id").data
    eventually(lambda: not undelivered())
    assert not outbox.DeadLetters().count()


def test_a_countdown_beyond_the_visibility_timeout_waits_in_sql_and_runs_once(processes):
    start_relay(processes)
    start_celery_worker(processes)
    note.delay("ready")
    eventually(lambda: receipts("note"), timeout=40)
    due = time.time() + 3
    note.apply_async(["later"], countdown=3)
    row = OutboxMessage.objects.latest("id")
    eventually(lambda: len(receipts("note")) > 1)
    note.delay("last")
    eventually(lambda: len(receipts("note")) > 2 and not undelivered())
    row.refresh_from_db()
    assert row.delivered_at.timestamp() >= due
    assert receipts("note") == [["'ready'"], ["'later'"], ["'last'"]]


def test_a_frozen_broker_holds_up_no_stream(processes, celery_redis, raw_redis):
    never_give_up = "from django_redisops.contrib.celery import delivery; delivery.TIMEOUT_SECONDS = 600"
    with celery_redis.frozen():
        note.delay("waited")
        start_relay(processes, before=never_give_up, lease=10)
        eventually(Lease.objects.filter(name="outbox:celery").exists, timeout=40)
        outbox.publish("a", 1)
        eventually(lambda: streamed(raw_redis, "a") == [1])
    assert eventually(arguments_at_broker) == ["waited"]


def test_beat(processes, tmp_path):
    beat = processes.start(
        "-m", "celery", "-A", "tests.outbox.celery_app", "beat", "-s", tmp_path / "schedule"
    )
    eventually(OutboxMessage.objects.exists, timeout=40, explain=lambda: beat.output)
    assert at_broker() == []
    outbox.relay_due()
    assert set(arguments_at_broker()) == {"tick"}
