"""Real relay processes."""

import io
import os
import random
import signal
from collections import defaultdict

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from django_redisops import outbox
from django_redisops.models import Lease
from django_redisops.outbox.writing import write_events
from tests.outbox.outboxapp.models import Order
from tests.outbox.support import entries, needs_row_locks, start_relay, streamed, undelivered
from tests.support.waiting import eventually, in_parallel

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

STOP_BEFORE_APPEND = """
import signal
from django_redisops.outbox.relay import streams
append = streams._append
def stop_first(*arguments):
    streams._append = append
    signal.raise_signal(signal.SIGSTOP)
    return append(*arguments)
streams._append = stop_first
"""
DIE_AFTER_APPEND = """
import signal
from django_redisops.outbox.relay import rows
rows.mark_delivered = lambda *arguments: signal.raise_signal(signal.SIGKILL)
"""
SMALL_BATCHES = """
import time
from django_redisops.outbox.relay import streams
streams.Streams.batch_size = 20
streams.Streams.record = lambda *a, record=streams.Streams.record: (time.sleep(0.02), record(*a))
"""


def holders():
    owners = list(Lease.objects.filter(name="outbox:stream").values_list("owner", flat=True))
    return 0 if "" in owners else len(set(owners))


def test_a_committed_save_arrives_once_though_the_relay_is_killed(processes, raw_redis):
    with transaction.atomic():
        Order.objects.create(status="rolled back")
        transaction.set_rollback(True)
    Order.objects.create(status="committed")
    assert start_relay(processes, before=DIE_AFTER_APPEND).wait(60) == -signal.SIGKILL
    assert (len(entries(raw_redis, "outboxapp.order.created")), undelivered()) == (1, 1)
    call_command("redisops_outbox", "--once", verbosity=0)  # It waits for the dead relay's lease.
    assert [data["status"] for data in streamed(raw_redis, "outboxapp.order.created")] == ["committed"]
    assert undelivered() == 0


@needs_row_locks
def test_a_row_that_commits_after_a_later_one_was_relayed_still_arrives(raw_redis):
    def overtake(_):
        outbox.publish("a", "second")
        call_command("redisops_outbox", "--once", verbosity=0)

    with transaction.atomic():
        outbox.publish("a", "first")
        in_parallel(overtake, 1)
        assert streamed(raw_redis, "a") == ["second"]
    call_command("redisops_outbox", "--once", verbosity=0)
    assert streamed(raw_redis, "a") == ["second", "first"]


def test_four_relays_under_random_kills_keep_every_keys_order(processes, raw_redis):
    chance, key = random.Random(5), outbox.stream_key("a")
    outbox.publish("first", None)
    relays = [start_relay(processes, before=SMALL_BATCHES) for _ in range(4)]
    eventually(lambda: holders() == 4, timeout=60)
    for first in range(0, 100, 20):
        events = [("a", f"key {k}", str(n)) for n in range(first, first + 20) for k in range(100)]
        with transaction.atomic():
            write_events("default", events)
        goal = first * 100 + chance.randrange(100, 900)
        eventually(lambda goal=goal: raw_redis.xlen(key) >= goal, timeout=60)
        relays.pop(chance.randrange(4)).kill()
        relays.append(start_relay(processes, before=SMALL_BATCHES))
    eventually(lambda: not undelivered(), timeout=90)
    by_key = defaultdict(list)
    for entry in entries(raw_redis, "a"):
        by_key[entry["key"]].append(entry["data"])
    assert by_key == {f"key {k}": [*range(100)] for k in range(100)}


@pytest.mark.parametrize("redis_loses_its_data", [False, True])
def test_a_relay_stopped_past_its_lease_adds_nothing_old(
    own_redis, processes, raw_redis, redis_loses_its_data
):
    outbox.publish("a", 1, key="k")
    stopped = start_relay(processes, before=STOP_BEFORE_APPEND)
    eventually(lambda: os.waitid(os.P_PID, stopped.pid, os.WSTOPPED | os.WNOHANG), timeout=60)
    outbox.publish("a", 2, key="k")
    call_command("redisops_outbox", "--once", verbosity=0)
    assert streamed(raw_redis, "a") == [1, 2]
    if redis_loses_its_data:
        raw_redis.flushall()
    stopped.send_signal(signal.SIGCONT)
    outbox.publish("a", 3, key="k")
    eventually(lambda: 3 in streamed(raw_redis, "a"), explain=lambda: stopped.output)
    assert streamed(raw_redis, "a") == [1, 2, 3]
    assert "lease has passed" in stopped.output


def test_a_dead_relays_partitions_are_taken_over_within_15_seconds(processes, raw_redis):
    outbox.publish("first", None)
    first, second = processes.manage("redisops_outbox"), processes.manage("redisops_outbox")
    eventually(lambda: holders() == 2, timeout=60)
    first.kill()
    for number in range(64):
        outbox.publish("a", number, key=number)
    eventually(lambda: not undelivered(), timeout=15)
    assert sorted(streamed(raw_redis, "a")) == [*range(64)]
    second.terminate()
    second.finish()
    assert not Lease.objects.exclude(owner="").exists()


def test_a_commit_wakes_an_idle_relay_in_each_database(processes, raw_redis):
    never_poll = "from django_redisops.outbox.relay.roles import RelayRole; RelayRole.poll_interval = 3600"
    outbox.publish("first", None)
    start_relay(processes, before=never_poll, lease=60)
    eventually(lambda: not undelivered(), timeout=60)
    for count, using in enumerate(["default", "other"] * 3, 1):
        outbox.publish("a", using, using=using)
        eventually(lambda count=count: len(streamed(raw_redis, "a")) == count)


def test_one_relay_outlives_a_flush_a_restart_and_its_database_connection(own_redis, processes, raw_redis):
    relay = start_relay(processes)

    def arrives(count):
        eventually(lambda: streamed(raw_redis, "a") == [*range(count)], 60, lambda: relay.output)

    outbox.publish("a", 0)
    arrives(1)
    eventually(lambda: not undelivered())
    raw_redis.flushall()
    arrives(1)
    with own_redis.stopped(keep_data=False):
        outbox.publish("a", 1)
        eventually(lambda: "Delivery to 'stream:a' failed" in relay.output)
    arrives(2)
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            others = "pid <> pg_backend_pid() AND datname = current_database()"
            cursor.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    outbox.publish("a", 2)
    arrives(3)


def test_replay_from_the_command_line(raw_redis):
    outbox.publish("a", 1)
    call_command("redisops_outbox", "--once", verbosity=0)
    call_command("redisops_outbox", "--replay", "1h", stdout=(output := io.StringIO()))
    assert "Replaying 1 events." in output.getvalue()
    first, second = entries(raw_redis, "a")
    assert first == second
