"""Commands and dashboard

Moving, retrying, discarding and pruning are timed for each of 10,000 messages or rows; the rest for each
call, with 100,000 dead letters. None has a peer: django-jaiminho prunes in one unbounded DELETE, which is the
floor.
"""

import time
from functools import partial

import pytest
from django.utils import timezone

from django_redisops import ops
from django_redisops.core import payloads
from django_redisops.models import OutboxMessage
from django_redisops.outbox.writing import DEAD
from django_redisops.queues import DeadLetters, Queue
from django_redisops.queues.failures import fail
from tests.benchmarks.calls import command
from tests.benchmarks.floors import sql
from tests.benchmarks.harness import SMALL, Floor, Tenth
from tests.benchmarks.outbox_peer import fill_outbox
from tests.benchmarks.timing import Work
from tests.ops.support import HOME

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

LETTERS = 100_000
BATCH = 10_000
KINDS = 40
ROUNDS = 3
LABELS = {"sql": "SQL", "redis": "Redis", "outbox": "outbox"}
TRACEBACK = (
    "Traceback (most recent call last):\n"
    + '  File "shop/mail.py", line 12, in send\n    deliver(message)\n' * 8
)


def error(number):
    return (
        f"DeliveryError: mailbox {number} of {'xyz'[number % 3] * (1 + number % KINDS // 3)}.example is full"
    )


def bury_jobs(queue, count):
    queue.push_many([SMALL] * count)
    store = queue.store_for(None)
    while messages := store.claim(0, 1000, 1):
        summary = error(messages[0].number // 1000)
        store.settle([], [fail(each, summary, TRACEBACK + summary, final=True) for each in messages], 1)


def bury_events(count):
    stored = payloads.dumps({"at": time.time(), "error": error(0), "traceback": TRACEBACK})
    row = {"destination": "stream:a", "lane": DEAD, "partition": 0, "topic": "a", "data": "{}"}
    first = OutboxMessage.objects.create(**row, error=stored, at=timezone.now(), mark=0)
    columns = "destination, lane, part, topic, event_key, data, at, error"
    copies = (
        f"SELECT {columns}, n * {KINDS} / {count} FROM generate_series(1, {count - 1}) n, redisops_outbox"
    )
    sql(f"INSERT INTO redisops_outbox ({columns}, mark) {copies} WHERE id = {first.pk}")


@pytest.mark.urls("tests.ops.urls")
@pytest.mark.parametrize("store", LABELS)
def test_looking(bench, admin_client, store):
    queue = Queue("mail", store="redis" if store == "redis" else "sql", lease=600)
    name, bury = ("outbox", bury_events) if store == "outbox" else ("mail", partial(bury_jobs, queue))

    def get(path):
        assert admin_client.get(HOME + path).status_code == 200

    def measure(count):
        (letters,) = ops.dead_letters(name)
        bury(count - letters.count())
        sql("VACUUM ANALYZE")
        (largest,) = letters.groups(1)
        paths = ["", "queue/?name=mail", "dead/", f"dead/?queue={name}", "workers/", "limits/", "users/"]
        paths += [
            f"dead/letters/?queue={name}&{which}"
            for which in (f"group={largest.group}", f"page={count // 50}")
        ]
        paths += [f"dead/letter/?queue={name}&id={largest.latest.id}"]
        calls = [command("redisops_status"), command("redisops_dead", "list", name)]
        works = [
            Work(call, count / LETTERS, lambda: None)
            for call in calls + [partial(get, path) for path in paths]
        ]
        bench.race(*works, rounds=ROUNDS)
        return works

    status, listing, *pages = zip(measure(LETTERS // 10), measure(LETTERS), strict=True)
    slowest = max(pages, key=lambda pair: pair[1].seconds)
    rows = {"`redisops_status`": status, "`redisops_dead list`": listing, "The slowest page": slowest}
    for row, (tenth, ours) in rows.items():
        bench.compare(f"{row}, {LABELS[store]}", ours, Tenth("letters", tenth), within=1)


def compare_sizes(bench, name, call, fill, check, *rivals):
    ours, tenth = (
        Work(call, size, partial(fill, size), partial(check, size)) for size in (BATCH, BATCH // 10)
    )
    bench.compare(name, ours, *rivals, Tenth("rows", tenth), rounds=ROUNDS)


@pytest.fixture
def empty(client):
    return lambda: (sql("TRUNCATE redisops_message"), client.flushall())


@pytest.mark.parametrize("action", ["retry", "discard"])
@pytest.mark.parametrize("store", ["sql", "redis"])
def test_dead_letters(bench, empty, store, action):
    queue = Queue("mail", store=store, lease=600)
    compare_sizes(
        bench,
        f"`redisops_dead {action}`, {LABELS[store]}",
        command("redisops_dead", action, "mail"),
        lambda size: (empty(), bury_jobs(queue, size)),
        lambda size: (DeadLetters(queue).count(), queue.depth()) == (0, size if action == "retry" else 0),
    )


@pytest.mark.parametrize(("source", "target"), [("sql", "redis"), ("redis", "sql")])
def test_moving(bench, empty, source, target):
    old, new = Queue("old", store=source), Queue("new", store=target)
    compare_sizes(
        bench,
        f"`redisops_move`, {LABELS[source]} to {LABELS[target]}",
        command("redisops_move", "old", "--to", "new"),
        lambda size: (empty(), old.push_many([SMALL] * size)),
        lambda size: (old.depth(), new.depth()) == (0, size),
    )


def test_pruning(bench):
    def fill(size):
        fill_outbox(size)
        sql("UPDATE redisops_outbox SET lane = NULL, at = '2000-01-01', delivered_at = '2000-01-01'")

    floor = Floor(
        "one DELETE", Work(partial(sql, "DELETE FROM redisops_outbox"), BATCH, partial(fill, BATCH))
    )
    prune = command("redisops_prune", "outbox")
    compare_sizes(
        bench, "`redisops_prune outbox`", prune, fill, lambda size: not OutboxMessage.objects.exists(), floor
    )
