"""Real workers, signals and outages."""

import contextlib
import os
import signal
import statistics
import time
from collections import Counter

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_redisops.queues import DeadLetters, Push, queue_stats, throughput
from django_redisops.workers import live_workers, send_control
from tests.support.waiting import eventually, wait_for_recovery

pytestmark = pytest.mark.django_db(transaction=True)
sql_only = pytest.mark.parametrize("store", ["sql"])

# Starting Django for each of many workers would take most of the suite's time, so they are forked.
FORKING = """
import os, signal, time, traceback
from django.conf import settings
from django.core.management import call_command
from django_redisops.queues import registered_queues
import django_redisops.management.commands.redisops_worker
registered_queues()
def fork(*arguments):
    if not (pid := os.fork()):
        try:
            call_command("redisops_worker", *arguments, verbosity=0)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    return pid
"""


class Site:
    def __init__(self, processes, declare, store, directory):
        self.processes, self._declare, self.store = processes, declare, store
        self.journal = directory / "journal"
        self.journal.touch()
        self.gate = directory / "gate"

    def declare(self, atomic=False, **options):
        self.queue = self._declare(handler=False, **options)
        self.settings = {"TEST_QUEUE": {"store": self.store, **options}, "TEST_ATOMIC": atomic}
        return self.queue

    def start(self, *arguments, command="redisops_worker"):
        journal = str(self.journal)
        return self.processes.manage(
            command, "--skip-checks", *arguments, TEST_JOURNAL=journal, **self.settings
        )

    def supervise(self, script):
        return self.processes.python(FORKING + script, TEST_JOURNAL=str(self.journal), **self.settings)

    def workers(self, count, *arguments):
        """Returns their process ids."""
        parent = self.supervise(
            f"for pid in [fork(*{arguments}) for _ in range({count})]: os.waitpid(pid, 0)"
        )
        eventually(lambda: len(live_workers()) == count, timeout=60, explain=lambda: parent.output)
        return [worker.pid for worker in live_workers()]

    def events(self, kind):
        lines = [line.split() for line in self.journal.read_text().split("\n")[:-1]]
        return [(int(n), int(pid), float(at)) for event, n, pid, at in lines if event == kind]

    def ended(self):
        return [n for n, _, _ in self.events("end")]

    def drained(self):
        eventually(lambda: self.queue.depth() == 0, timeout=60, explain=lambda: str(queue_stats(self.queue)))


@pytest.fixture
def site(processes, declare, store, tmp_path):
    return Site(processes, declare, store, tmp_path)


def test_a_message_that_kills_its_workers_dies_alone(site, store):
    queue = site.declare(lease=0.3, retries=[])
    queue.push_many({"n": n, "kill": n == 30, "sleep": 0.1 if n > 57 else 0} for n in range(60))
    # With threads, neighbours also die in the middle of their handlers.
    site.supervise(f"while True: os.waitpid(fork('--concurrency={3 if store == 'redis' else 1}'), 0)")
    site.drained()
    (letter,) = DeadLetters(queue).page()
    assert (letter.payload["n"], letter.error.partition(":")[0]) == (30, "WorkerLost")
    assert set(site.ended()) == set(range(60)) - {30}


def test_the_acknowledgement_of_a_worker_frozen_past_its_lease_is_refused(site, store):
    atomic = store == "sql" and connection.vendor != "sqlite"
    queue = site.declare(lease=1, atomic=atomic)
    queue.push({"n": 0, "until": f"{site.gate}{{pid}}", "write": atomic})
    first = site.start()
    eventually(lambda: site.events("start"))
    first.send_signal(signal.SIGSTOP)
    second = site.start()
    eventually(lambda: len(site.events("start")) == 2)
    site.gate.with_name(f"gate{first.pid}").touch()
    first.send_signal(signal.SIGCONT)
    eventually(lambda: "outcome was refused" in first.output)
    assert queue_stats(queue).running == 1
    site.gate.with_name(f"gate{second.pid}").touch()
    site.drained()
    assert [group.name for group in Group.objects.all()] == [f"0 by {second.pid}"] * atomic


def test_fifty_sigterms_under_load_leave_every_message_done_or_claimable(site):
    queue = site.declare(lease=600)
    queue.push_many({"n": n, "sleep": 0.002} for n in range(3000))
    script = """
for _ in range(50):
    size = os.path.getsize(settings.TEST_JOURNAL)
    pid = fork("--concurrency=2")
    deadline = time.monotonic() + 5
    while os.path.getsize(settings.TEST_JOURNAL) < size + 500 and time.monotonic() < deadline:
        time.sleep(0.001)
    os.kill(pid, signal.SIGTERM)
    assert os.waitpid(pid, 0)[1] == 0
"""
    site.supervise(script).finish(150)
    stats, ended = queue_stats(queue), site.ended()
    assert (stats.running, len(ended) > 100) == (0, True)
    assert sorted([*ended, *(job["n"] for job in queue.pending())]) == list(range(3000))


def test_slow_messages_are_shared_even_when_they_follow_quick_ones(site):
    queue = site.declare()
    site.workers(4)
    slow = [{"n": n, "until": str(site.gate)} for n in range(8)]
    queue.push_many([*({"n": n} for n in range(100, 600)), *slow])
    eventually(lambda: len({pid for n, pid, _ in site.events("start") if n < 8}) == 4)
    eventually(lambda: queue_stats(queue).ready == 4 and queue.depth() == 8)
    site.gate.touch()
    site.drained()
    assert len(site.ended()) == 508


def test_a_delay_or_a_handler_longer_than_the_lease_runs_once(site):
    queue = site.declare(lease=1)
    site.workers(1, "--concurrency", 2)
    pushed = time.time()
    queue.push_many([Push({"n": 0}, delay=1.5), {"n": 1, "sleep": 2}])
    site.drained()
    (second, first) = site.events("start")
    assert (second[0], first[0]) == (1, 0)
    assert first[2] - pushed >= 1.5


def test_ordered_shards_keep_their_order_across_workers_and_a_crash(site):
    queue = site.declare(shards=4, ordered=True, lease=1)
    workers = site.workers(2, "--concurrency", 2)
    queue.push_many(Push({"n": n, "sleep": 0.001}, shard_key=n % 10) for n in range(1000))
    eventually(lambda: len(site.ended()) > 200)
    os.kill(workers[0], signal.SIGKILL)
    site.drained()
    firsts = list(dict.fromkeys(site.ended()))
    for key in range(10):
        assert [n for n in firsts if n % 10 == key] == list(range(key, 1000, 10))


def test_a_worker_outlives_redis_and_its_database_connection(own_redis, site, store):
    queue = site.declare(lease=600)
    worker = site.start()
    eventually(live_workers, timeout=60)
    queue.push({"n": 0, "until": str(site.gate), "disconnect": connection.vendor == "postgresql"})
    eventually(lambda: site.events("start"))
    with own_redis.stopped(keep_data=store == "redis"):
        site.gate.touch()
        eventually(site.ended)
        if store == "sql":
            queue.push({"n": 1, "write": True})
            site.drained()
    wait_for_recovery()
    if store == "redis":
        queue.push({"n": 1, "write": True})
    site.drained()
    assert site.ended() == [0, 1]

    eventually(lambda: send_control("ping", timeout=0.5).replies)
    assert send_control("pause", role="queues").replies
    queue.push({"n": 2})
    eventually(lambda: sum(minute.done for minute in throughput(queue)) == 2)
    assert send_control("exit").replies
    worker.finish()
    assert queue_stats(queue).ready == 1


def test_an_idle_worker_is_woken_well_before_its_next_poll(site):
    queue = site.declare()
    site.workers(1)
    waits = []
    for n in range(11):
        pushed = time.time()
        queue.push({"n": n})
        site.drained()
        waits.append(site.events("start")[n][2] - pushed)
    assert statistics.median(waits) < 0.4


@sql_only
def test_a_job_commits_or_rolls_back_with_its_transaction_in_any_role(site):
    queue = site.declare()
    with contextlib.suppress(KeyError), transaction.atomic():
        queue.push({"n": 0})
        raise KeyError
    with transaction.atomic():
        assert queue.push({"n": 1}, dedupe="k")
        assert queue.push({"n": 2}, dedupe="k") is None
        queue.push({"n": 3})
    site.start("--once", command="redisops_run").finish()
    assert site.ended() == [1, 3]


def test_a_lease_renews_while_an_open_transaction_debounces_its_key(site):
    queue = site.declare(lease=1 if connection.vendor != "sqlite" else 30)  # SQLite has one writer at a time.
    site.workers(1, "--concurrency", 2)
    queue.push({"n": 0, "sleep": 2}, debounce="k")
    eventually(lambda: site.events("start"))
    with transaction.atomic():
        queue.push({"n": 1}, debounce="k")
        queue.push({"n": 2}, debounce="k")
        eventually(site.ended)
    site.drained()
    assert Counter(n for n, _, _ in site.events("start")) == {0: 1, 2: 1}
    assert site.events("start")[1][2] >= site.events("end")[0][2]
