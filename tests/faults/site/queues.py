import random
import time

from django_redisops import outbox
from django_redisops.queues import Queue, current_message
from tests.faults.history import record
from tests.faults.site.models import Receipt
from tests.faults.terms import NOTICE_SHARDS, WORKER_LEASE

PERSISTENT = {"lease": WORKER_LEASE, "retries": [0.1], "retry_forever": True}

jobs = Queue("jobs", **PERSISTENT)
ordered_jobs = Queue("ordered-jobs", ordered=True, shards=2, **PERSISTENT)
notices = Queue("notices", store="redis", shards=NOTICE_SHARDS, router="modulus", **PERSISTENT)


class Hiccup(Exception):
    pass


def work():
    """Takes long enough for a kill to land inside it, and sometimes fails."""
    time.sleep(random.uniform(0, 0.04))
    if current_message().attempt == 1 and random.random() < 0.04:
        raise Hiccup


def handler_for(sink):
    def handle(payload):
        work()
        record("delivery", sink=sink, **payload)

    return handle


def as_order(data):
    return {"op": data["op"], "account": data["pk"], "version": data["version"]}


jobs.handler(handler_for("job"))
ordered_jobs.handler(handler_for("ordered job"))
notices.handler(handler_for("notice"))


@outbox.subscriber("site.account.updated", shards=2, **PERSISTENT)
def hear(event):
    work()
    record("delivery", sink="subscriber", **as_order(event.data))


@outbox.subscriber("site.account.updated", atomic=True, shards=2, **PERSISTENT)
def write_receipt(event):
    Receipt.objects.create(**as_order(event.data))
    work()
