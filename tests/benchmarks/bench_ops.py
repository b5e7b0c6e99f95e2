"""Each page of the dashboard, with 100,000 dead letters in each place where they can rest."""

import statistics
import time

import pytest
from django.db import connection
from django.utils import timezone

from django_redisops import ops
from django_redisops.core import payloads
from django_redisops.models import OutboxMessage
from django_redisops.outbox.writing import DEAD
from django_redisops.queues import Queue, unregister
from django_redisops.queues.failures import fail
from tests.ops.support import HOME

LETTERS = 100_000
KINDS = 40
TARGET_SECONDS = 1
TRACEBACK = (
    "Traceback (most recent call last):\n"
    + '  File "shop/mail.py", line 12, in send\n    deliver(message)\n' * 8
)


def error(number):
    return (
        f"DeliveryError: mailbox {number} of {'xyz'[number % 3] * (1 + number % KINDS // 3)}.example is full"
    )


def fill_queue(queue, count, error=error):
    queue.push_many({"to": number, "template": "welcome"} for number in range(count))
    store = queue.store_for(None)
    while messages := store.claim(0, 1000, 1):
        summary = error(messages[0].number // 1000)
        store.settle([], [fail(each, summary, TRACEBACK + summary, final=True) for each in messages], 1)


def fill_outbox(count):
    stored = payloads.dumps({"at": time.time(), "error": error(0), "traceback": TRACEBACK})
    row = {
        "destination": "stream:a",
        "lane": DEAD,
        "partition": 0,
        "topic": "a",
        "data": "{}",
        "error": stored,
    }
    rows = (OutboxMessage(**row, at=timezone.now(), mark=number * KINDS // count) for number in range(count))
    OutboxMessage.objects.bulk_create(rows, batch_size=5000)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("store", ["sql", "redis", "outbox"])
def test_dashboard(admin_client, settings, report, store):
    settings.ROOT_URLCONF = "tests.ops.urls"
    queue = Queue("mail", store="redis" if store == "redis" else "sql", lease=600)
    name = "outbox" if store == "outbox" else "mail"
    try:
        fill_outbox(LETTERS) if store == "outbox" else fill_queue(queue, LETTERS)
        connection.cursor().execute("ANALYZE")
        (letters,) = ops.dead_letters(name)
        assert letters.count() == LETTERS
        (largest,) = letters.groups(1)
        pages = {
            "overview": "",
            "queue": "queue/?name=mail",
            "groups": "dead/",
            "all groups": f"dead/?queue={name}",
            "one group": f"dead/letters/?queue={name}&group={largest.group}",
            "last page": f"dead/letters/?queue={name}&page={LETTERS // 50}",
            "letter": f"dead/letter/?queue={name}&id={largest.latest.id}",
            "workers": "workers/",
        }
        medians = {}
        for label, path in pages.items():
            samples = []
            for _ in range(5):
                started = time.perf_counter()
                assert admin_client.get(HOME + path).status_code == 200
                samples.append(time.perf_counter() - started)
            medians[label] = statistics.median(samples)
        times = ", ".join(f"{label} {seconds * 1000:.0f} ms" for label, seconds in medians.items())
        started = time.perf_counter()
        admin_client.post(HOME + "act/", {"action": "retry", "queue": name, "which": "all"})
        retrying = time.perf_counter() - started
        report.note(f"dashboard, {LETTERS:,} dead in {store}: {times}; retry all {retrying:.1f} s")
        assert letters.count() == 0
        assert max(medians.values()) < TARGET_SECONDS
    finally:
        unregister("mail")
