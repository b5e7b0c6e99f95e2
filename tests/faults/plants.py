"""A bug for each promise, patched into the product at run time to show that the checker notices.

A plant names what it patches only when it is applied, and raises if that is gone. test_plants.py applies all.
"""

import contextlib
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from django.db import connections

from django_redisops.core import sql
from django_redisops.core.pools import script_sources
from django_redisops.exceptions import RedisUnavailable, TemporarilyUnavailable
from django_redisops.queues.messages import State


class Plant(NamedTuple):
    apply: Callable  # It takes a pytest.MonkeyPatch.
    faults: tuple  # Those that bring the bug out. For some, the load's own races do.


PLANTS = {}


def breaks(promise, *faults):
    def register(function):
        PLANTS[promise] = Plant(function, faults)
        return function

    return register


def find(name):
    return pkgutil.resolve_name(f"django_redisops.{name}")


def rewrite(patch, name, old, new):
    sha = find(name).sha
    assert old in script_sources[sha], f"The script {name} no longer says {old!r}."
    patch.setitem(script_sources, sha, script_sources[sha].replace(old, new))


def wrap(patch, name, wrapper):
    """Replace a function by `wrapper(original, ...)`, also in the modules that imported it."""
    original = find(name)
    inspect.signature(wrapper).bind(original, *inspect.signature(original).parameters)
    modules = [module for path, module in sys.modules.items() if path.startswith("django_redisops.")]
    owner, _, attribute = name.rpartition(".")
    for holder in {find(owner), *(each for each in modules if vars(each).get(attribute) is original)}:
        patch.setattr(holder, attribute, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def nothing(*_):
    return None


@breaks("sessions")
def save_without_comparing_versions(patch):
    rewrite(patch, "sessions.record.SAVE", "saved = is_unchanged(", "saved = true or is_unchanged(")


@breaks("limits")
def admit_one_too_many(patch):
    rewrite(patch, "ratelimit.budgets._JUDGE", "used >= count", "used > count")
    rewrite(patch, "ratelimit.budgets._JUDGE", "used + cost <= count", "used <= count")


@breaks("locks")
def release_anybodys_lock(patch):
    rewrite(patch, "locks.line.RELEASE", "redis.call('GET', lock) ~= token", "false")


@breaks("cache", "restart redis", "fill redis")
def forget_a_failed_write(patch):
    wrap(patch, "cache.stale.StaleEntries.add", nothing)


@breaks("visits", "freeze drainer")
def write_a_visit_without_comparing_times(patch):
    def upsert(original, *args):
        return original(*args).rpartition(" WHERE ")[0]

    wrap(patch, "visits.writing._upsert", upsert)


@breaks("events", "flush redis")
def overlook_a_lost_stream(patch):
    wrap(patch, "outbox.relay.streams.Streams._has_lost_entries", nothing)


@breaks("jobs", "kill worker")
def delete_a_dead_workers_messages(patch):
    table = find("queues.sql_store.TABLE")

    def promote(original, store, shard, state, until, everything):
        if state == State.RUNNING:
            expired = f"queue = %s AND state = {state} AND place <= {until}"
            sql.execute(store.using, f"DELETE FROM {table} WHERE {expired}", [store.name])
        return original(store, shard, state, until, everything)

    wrap(patch, "queues.sql_store.SqlStore._promote", promote)


@breaks("tasks", "cut broker")
def count_a_refused_task_as_sent(patch):
    def deliver(original, *args):
        with contextlib.suppress(TemporarilyUnavailable):
            original(*args)

    wrap(patch, "contrib.celery.delivery.Brokers.deliver", deliver)


@breaks("order", "kill relay")
def relay_a_backlog_newest_first(patch):
    wrap(patch, "outbox.relay.rows.read", lambda original, *args, **kwargs: original(*args, **kwargs)[::-1])


@breaks("rollbacks", "cut database")
def write_events_outside_the_transaction(patch):
    def write(original, *args):
        thread = threading.Thread(target=lambda: (original(*args), connections.close_all()))
        thread.start()
        thread.join()

    wrap(patch, "outbox.writing._write", write)


@breaks("once", "kill worker")
def commit_before_acknowledging(patch):
    def call(original, self, messages, argument):
        self.handler.call(argument)
        self.store.settle(messages, [], self.token)

    wrap(patch, "queues.batch.Batch._call_atomically", call)


@breaks("channels", "kill web")
def resume_from_now(patch):
    wrap(patch, "realtime.cursors.parse_cursor", lambda *_: {})


@breaks("redis-jobs", "fill redis", "restart redis", "drop replies", "freeze redis")
def swallow_a_failed_push(patch):
    def push(original, *args):
        with contextlib.suppress(RedisUnavailable):
            return (yield from original(*args))

    wrap(patch, "queues.redis_store.RedisStore.push", push)


@breaks("recovery", "restart redis")
def never_end_an_outage(patch):
    wrap(patch, "core.breaker.Breaker._start_probing", nothing)
