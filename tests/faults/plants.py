"""A bug for each promise, patched into the product at run time to show that the checker notices."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from django.db import connections

from django_redisops.core import breaker, sql
from django_redisops.core.pools import script_sources
from django_redisops.exceptions import RedisUnavailable
from django_redisops.locks import line
from django_redisops.outbox import writing
from django_redisops.outbox.relay import rows, streams
from django_redisops.queues import batch, redis_store, sql_store
from django_redisops.queues.messages import State
from django_redisops.ratelimit import budgets
from django_redisops.realtime import streams as realtime_streams
from django_redisops.sessions import record


class Plant(NamedTuple):
    apply: Callable
    faults: tuple  # Those that bring the bug out.


PLANTS = {}


def breaks(promise, *faults):
    def register(function):
        PLANTS[promise] = Plant(function, faults)
        return function

    return register


def _rewrite(script, old, new):
    assert old in script_sources[script.sha], f"The script no longer says {old!r}."
    script_sources[script.sha] = script_sources[script.sha].replace(old, new)


def _wrap(owner, name, wrapper):
    """Replace a function by `wrapper(original, ...)`."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


@breaks("sessions", "freeze web", "flush redis")
def save_without_comparing_versions():
    _rewrite(record.SAVE, "saved = is_unchanged(KEYS[1], KEYS[2], ARGV[1], ARGV[2])", "saved = true")


@breaks("limits", "kill web", "flush redis")
def admit_one_too_many():
    _rewrite(budgets._JUDGE, "if used >= count then", "if used > count then")
    _rewrite(budgets._JUDGE, "elseif used + cost <= count then", "elseif used <= count then")


@breaks("locks", "freeze web", "flush redis")
def release_anybodys_lock():
    _rewrite(line.RELEASE, "if redis.call('GET', lock) ~= token then", "if false then")


@breaks("events", "flush redis")
def overlook_a_lost_stream():
    _wrap(streams.Streams, "_has_lost_entries", lambda *_: False)


@breaks("jobs", "kill worker")
def delete_a_dead_workers_messages():
    def promote(original, store, shard, state, until, everything):
        if state == State.RUNNING:
            expired = f"queue = %s AND state = {state} AND place <= {until}"
            sql.execute(store.using, f"DELETE FROM {sql_store.TABLE} WHERE {expired}", [store.name])
        return original(store, shard, state, until, everything)

    _wrap(sql_store.SqlStore, "_promote", promote)


@breaks("order", "kill relay")
def relay_a_backlog_newest_first():
    _wrap(rows, "read", lambda original, *args: original(*args)[::-1])


@breaks("rollbacks", "cut database")
def write_events_outside_the_transaction():
    def write(original, *args):
        thread = threading.Thread(target=lambda: (original(*args), connections.close_all()))
        thread.start()
        thread.join()

    _wrap(writing, "_write", write)


@breaks("once", "kill worker")
def commit_before_acknowledging():
    def call(original, self, messages, argument):
        self.handler.call(argument)
        self.store.settle(messages, [], self.token)

    _wrap(batch.Batch, "_call_atomically", call)


@breaks("channels", "kill web")
def resume_from_now():
    _wrap(realtime_streams, "parse_cursor", lambda *_: {})


@breaks("redis-jobs", "fill redis", "restart redis", "drop replies", "freeze redis")
def swallow_a_failed_push():
    def push(original, *args):
        try:
            return (yield from original(*args))
        except RedisUnavailable:
            return None

    _wrap(redis_store.RedisStore, "push", push)


@breaks("recovery", "restart redis")
def never_end_an_outage():
    _wrap(breaker.Breaker, "_start_probing", lambda *_: None)
