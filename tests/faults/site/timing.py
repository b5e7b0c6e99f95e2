"""The shop's code runs as it is, but to a pace at which a few seconds hold many takeovers and races."""

import dataclasses
import random
import time

from django.db.backends.signals import connection_created
from shop import cart, queues

from django_redisops.models import LastVisit
from django_redisops.outbox.relay import relay
from django_redisops.queues import current_message, registered_queues
from tests.faults import terms


class Hiccup(Exception):
    pass


def shorten_leases():
    relay.LEASE_SECONDS = terms.WORKER_LEASE
    queues.STEP_SECONDS = 0.3
    for queue in registered_queues():
        lease = terms.VISITS_LEASE if queue.role == "visits" else terms.WORKER_LEASE
        queue.policy = dataclasses.replace(queue.policy, lease=lease, retries=(0.1,), retry_forever=True)


def widen_races():
    _follow(cart, "add", lambda: dawdle(0.04, terms.SESSION_LEASE))
    _follow(queues, "schedule_step", work)
    connection_created.connect(_slow_down_visits)


def dawdle(usual, lease):
    """Now and then, for longer than the lease."""
    time.sleep(lease * 1.3 if random.random() < 0.1 else random.uniform(0, usual))


def work(longest=0.04):
    """Takes long enough for a kill to land inside it, and sometimes fails."""
    time.sleep(random.uniform(0, longest))
    if current_message().attempt == 1 and random.random() < 0.04:
        raise Hiccup


def _follow(module, name, sequel):
    function = getattr(module, name)
    setattr(module, name, lambda *arguments: (function(*arguments), sequel())[0])


def _slow_down_visits(connection, **_):
    if _before_writing_visits not in connection.execute_wrappers:
        connection.execute_wrappers.append(_before_writing_visits)


def _before_writing_visits(execute, statement, *rest):
    """So that a drainer is often frozen with a batch in hand."""
    if LastVisit._meta.db_table in statement and not statement.startswith("CREATE"):
        time.sleep(0.4)
    return execute(statement, *rest)
