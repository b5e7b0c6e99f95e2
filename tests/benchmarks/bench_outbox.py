"""The outbox beside django-jaiminho and django-celery-outbox, on one PostgreSQL and one Redis."""

import contextlib
import itertools
import logging
import statistics
import time
from pathlib import Path

import pytest
import redis
import structlog
from celery import Celery
from django.apps import apps
from django.core.management import call_command
from django.db import connection, transaction
from django.test import modify_settings

from django_redisops import outbox
from django_redisops.core import payloads
from django_redisops.outbox.writing import write_events
from tests.benchmarks.harness import race
from tests.outbox.outboxapp.models import Invoice, UntrackedInvoice
from tests.outbox.support import undelivered
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

SMALL = {"pk": 12345, "status": "paid", "total": "19.90"}
LARGE = {"lines": [{"sku": f"SKU-{n}", "quantity": n, "price": "19.90"} for n in range(100)]}
ROUNDS = 5

client = None


def to_stream(data):
    """What django-jaiminho calls to deliver an event."""
    client.xadd("peer", {"data": payloads.dumps(data)}, maxlen=100_000)


@pytest.fixture(autouse=True)
def _client(plain_redis):
    global client
    with redis.Redis.from_url(plain_redis.url) as client:
        yield
        client.flushall()


@contextlib.contextmanager
def installed(app):
    with modify_settings(INSTALLED_APPS={"append": app}):
        call_command("migrate", app, verbosity=0)
        yield
        for model in apps.get_app_config(app).get_models():
            model.objects.all().delete()


@pytest.fixture
def jaiminho(settings):
    """Its ordered strategy, the one that writes to the outbox and leaves sending to the relay."""
    settings.JAIMINHO_CONFIG = {"PUBLISH_STRATEGY": "keep-order"}
    with installed("jaiminho"):
        from jaiminho.send import save_to_outbox

        yield save_to_outbox(to_stream)


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def atomically(function, times=1):
    def call():
        with transaction.atomic():
            for _ in range(times):
                function()

    return call


def fill(count, data=SMALL):
    encoded = payloads.dumps(data)
    with transaction.atomic():
        write_events("default", [("order.paid", f"order:{n}", encoded) for n in range(count)])


def relay():
    call_command("redisops_outbox", "--once", verbosity=0)


@pytest.mark.parametrize(("size", "data"), [("small", SMALL), ("5 kB", LARGE)])
def test_writing_an_event(report, jaiminho, size, data):
    writers = {
        "ours": lambda: outbox.publish("order.paid", data, key="order:7"),
        "peer": lambda: jaiminho(data),
    }
    for how, times in [("100 to a transaction", 100), ("in autocommit", 1)]:
        calls = {name: atomically(write, times) if times > 1 else write for name, write in writers.items()}
        each = {n: [t / times for t in ts] for n, ts in race(calls, calls=100 // times, rounds=9).items()}
        name = f"write a {size} event, {how}"
        report.compare(name, ours=each["ours"], peer="django-jaiminho", theirs=each["peer"], target=2)
    report.assert_targets_met()


def test_a_tracked_save(report):
    def writes(model):
        row = model.objects.create()
        return {
            "update": row.save,
            "update_fields": lambda: row.save(update_fields=["status"]),
            "create": model.objects.create,
        }

    tracked, untracked = writes(Invoice), writes(UntrackedInvoice)
    for name, times in itertools.product(tracked, [1, 100]):
        calls = {"ours": atomically(tracked[name], times), "plain": atomically(untracked[name], times)}
        each = {n: [t / times for t in ts] for n, ts in race(calls, calls=100 // times).items()}
        report.compare(
            f"tracked save ({name}), {times} to a transaction",
            ours=each["ours"],
            peer="untracked",
            theirs=each["plain"],
            target=0.5 if times == 1 else None,
            goal=0.667 if times == 1 else None,
        )

    def bare_insert():
        untracked["update"]()
        with connection.cursor() as cursor:
            columns = "destination, lane, part, topic, event_key, data, at"
            cursor.execute(
                f"INSERT INTO redisops_outbox ({columns}) VALUES ('d', 'l', 0, 't', 'k', '0', NOW())"
            )

    each = race({"floor": atomically(bare_insert), "plain": atomically(untracked["update"])}, calls=100)
    report.compare(
        "  floor: a save and a constant INSERT", ours=each["floor"], peer="untracked", theirs=each["plain"]
    )
    report.assert_targets_met()


@pytest.mark.parametrize("rows", [1000, 10_000])
def test_tracked_bulk_writes(report, rows):
    samples = {}
    for _, model in itertools.product(range(3), [Invoice, UntrackedInvoice]):
        for name, write in {
            "bulk_create": lambda model=model: model.objects.bulk_create(
                [model() for _ in range(rows)], 1000
            ),
            "update": lambda model=model: model.objects.update(status="paid"),
            "delete": lambda model=model: model.objects.all().delete(),
        }.items():
            samples.setdefault(name, {}).setdefault(model, []).append(seconds(write) / rows)
    for name, each in samples.items():
        title = f"tracked {name} of {rows:,}, per row"
        report.compare(title, ours=each[Invoice], peer="untracked", theirs=each[UntrackedInvoice])


def test_memory_of_huge_bulk_writes(report, processes):
    rows = 200_000
    with connection.cursor() as cursor:
        into = f"{Invoice._meta.db_table} (status, total, address, changed)"
        cursor.execute(f"INSERT INTO {into} SELECT 'new', 1, '', NOW() FROM generate_series(1, {rows})")
    measure = """
from tests.outbox.outboxapp.models import Invoice
peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
Invoice.objects.filter(pk=0).update(status="paid")
before = peak()
Invoice.objects.update(status="paid")
Invoice.objects.all().delete()
print(peak() - before)
"""
    kilobytes = int(processes.python(measure).finish(timeout=150))
    assert undelivered() == 2 * rows
    report.note(f"tracked update and delete of {rows:,}: peak memory grew by {kilobytes / 1024:.0f} MB")


@pytest.mark.parametrize(("size", "data", "count"), [("small", SMALL, 20_000), ("5 kB", LARGE, 3000)])
def test_the_stream_relay(report, jaiminho, size, data, count):
    from jaiminho.relayer import EventRelayer

    ours, theirs = [], []
    for _ in range(ROUNDS):
        fill(count, data)
        ours.append(seconds(relay) / count)
        atomically(lambda: jaiminho(data), 300)()
        theirs.append(seconds(EventRelayer().relay) / 300)
    assert (client.xlen(outbox.stream_key("order.paid")), client.xlen("peer")) == (
        ROUNDS * count,
        ROUNDS * 300,
    )
    target = 30 if data is SMALL else None
    report.compare(
        f"relay a {size} event to a stream", ours=ours, peer="django-jaiminho", theirs=theirs, target=target
    )
    report.assert_targets_met()


def test_celery(report, plain_redis):
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    with installed("django_celery_outbox"):
        from django_celery_outbox.app import OutboxCelery
        from django_celery_outbox.models import CeleryOutbox
        from django_celery_outbox.relay import Relay, RelayConfig

        amqp = "django_redisops.contrib.celery:OutboxAMQP"
        our_app = Celery("bench", broker=plain_redis.url, amqp=amqp, set_as_current=False)
        their_app = OutboxCelery("peer", broker=plain_redis.url, set_as_current=False)
        their_relay = Relay(their_app, RelayConfig.init(batch_size=500, idle_time=0.001))

        def relay_theirs():
            while CeleryOutbox.objects.exists():
                their_relay._processing()

        count, samples = 2000, {}
        for _ in range(ROUNDS):
            for name, function in {
                "our send": atomically(lambda: our_app.send_task("mail", [SMALL]), count),
                "our relay": relay,
                "their send": atomically(lambda: their_app.send_task("mail", [SMALL]), count),
                "their relay": relay_theirs,
            }.items():
                samples.setdefault(name, []).append(seconds(function) / count)
    assert client.llen("celery") == 2 * ROUNDS * count
    for step, target in [("send", None), ("relay", 3)]:
        ours, theirs = samples[f"our {step}"], samples[f"their {step}"]
        report.compare(
            f"{step} a Celery task", ours=ours, peer="django-celery-outbox", theirs=theirs, target=target
        )
    report.assert_targets_met()


def test_commit_to_stream_when_idle(report, processes):
    processes.manage("redisops_outbox")
    key, last, delays = outbox.stream_key("order.paid"), "0", []
    for _ in range(101):
        with transaction.atomic():
            outbox.publish("order.paid", SMALL)
            started = time.perf_counter()
        ((_, ((last, _),)),) = client.xread({key: last}, block=4000) or client.xread({key: last}, block=4000)
        delays.append((time.perf_counter() - started) * 1000)
        time.sleep(0.05)
    median, slow = statistics.median(delays[1:]), sorted(delays[1:])[94]
    report.note(
        f"commit to stream, idle: median {median:.1f} ms, 95th percentile {slow:.1f} ms, target 20 ms"
    )
    assert median < 20


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@pytest.mark.timeout(600)
def test_a_million_row_backlog(report, jaiminho, processes):
    from jaiminho.relayer import EventRelayer

    atomically(lambda: jaiminho(SMALL), 1000)()
    theirs = seconds(EventRelayer().relay) / 1000
    fill(1000)
    with connection.cursor() as cursor:
        columns = "destination, lane, part, topic, event_key, data, at"
        copies = f"SELECT {columns} FROM generate_series(2, 1000), redisops_outbox"
        cursor.execute(f"INSERT INTO redisops_outbox ({columns}) {copies}")
    process, key, marks = processes.manage("redisops_outbox"), outbox.stream_key("order.paid"), []
    eventually(lambda: client.exists(key), timeout=60)
    for goal in range(0, 1_000_001, 100_000):
        while (added := client.xinfo_stream(key)["entries-added"]) < goal:
            assert process.poll() is None
            time.sleep(0.05)
        marks.append((time.perf_counter(), added, peak_megabytes(process.pid)))
    ours = [(b[0] - a[0]) / (b[1] - a[1]) for a, b in itertools.pairwise(marks)]
    report.compare(
        "relay a backlog of a million", ours=ours, peer="django-jaiminho", theirs=[theirs] * 10, target=30
    )
    report.note(f"  first and last 100,000: {ours[0] * 1e6:.1f} and {ours[-1] * 1e6:.1f} us a row")
    report.note(f"  peak memory after 100,000 and a million: {marks[1][2]:.0f} and {marks[-1][2]:.0f} MB")
    eventually(lambda: not undelivered())
    process.terminate()
    process.finish()
    idle = statistics.median(seconds(outbox.relay_due) for _ in range(5))
    report.note(f"  a relay's start and idle round over a million delivered rows: {idle * 1000:.1f} ms")
    assert marks[-1][2] < 1.1 * marks[1][2]
    report.assert_targets_met()
