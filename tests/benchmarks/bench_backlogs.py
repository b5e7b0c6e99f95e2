"""Backlogs of a million

Times are for each job or event.
"""

import gc
import signal
import time
import tracemalloc
from pathlib import Path

import pytest

from django_redisops import outbox
from django_redisops.queues import Queue, consumers
from tests.benchmarks.floors import sql
from tests.benchmarks.harness import Floor
from tests.benchmarks.outbox_peer import TOPIC, fill_outbox
from tests.benchmarks.timing import Work
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

MILLION = 1_000_000
TURN = 3000


@pytest.fixture
def second_table(bench):
    """SQL queues share a table, so the queue with no backlog gets one of its own, in another schema."""
    sql("CREATE SCHEMA small; CREATE TABLE small.redisops_message (LIKE redisops_message INCLUDING ALL)")
    yield
    sql("RESET search_path; DROP SCHEMA small CASCADE")


@pytest.mark.parametrize(("store", "label"), [("sql", "SQL"), ("redis", "Redis")])
def test_a_queue(bench, second_table, store, label):
    def running(name, backlog):
        queue = Queue(name, store=store)
        queue.handler(lambda payload: None)
        (consumer,) = consumers([queue])
        for _ in range(backlog // 10_000):
            queue.push_many(range(10_000))

        def fill():
            sql(f"SET search_path = {name}, public")
            queue.push_many(range(TURN))

        def work_off():
            done = 0
            while done < TURN:
                done += consumer.work(TURN - done)

        return Work(work_off, TURN, fill)

    large = running("large", MILLION)
    bench.compare(f"Run a job, {label}", large, Floor("no backlog", running("small", 0), 1.2))

    large.before()
    tracemalloc.start()
    sizes = []
    for _ in range(2):
        bench.repeat(large.call, 5)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    growth = (sizes[1] - sizes[0]) // 1024
    bench.note(f"{5 * TURN:,} more {label} jobs add {growth} KiB to the worker's memory.", met=growth < 200)


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def test_the_outbox(bench, jaiminho, processes, client):
    fill_outbox(1000)
    columns = "destination, lane, part, topic, event_key, data, at"
    copies = f"SELECT {columns} FROM generate_series(2, 1000), redisops_outbox"
    sql(f"INSERT INTO redisops_outbox ({columns}) {copies}")
    process, key, peaks = processes.manage("redisops_outbox"), outbox.stream_key(TOPIC), []
    eventually(lambda: client.exists(key), timeout=60)
    tenth = MILLION // 10

    def relayed():
        assert process.poll() is None, process.output
        return client.xinfo_stream(key)["entries-added"]

    def relay_a_tenth():
        first, started = relayed(), time.perf_counter()
        process.send_signal(signal.SIGCONT)
        while (last := relayed()) < tenth * (len(peaks) + 1):
            time.sleep(0.02)
        process.send_signal(signal.SIGSTOP)  # The peer has the machine to itself.
        peaks.append(peak_megabytes(process.pid))
        return (time.perf_counter() - started) * tenth / (last - first)

    ours = Work(relay_a_tenth, tenth, clocked=True, counted=False)
    bench.compare("Relay to a stream", ours, jaiminho.relaying(target=30), rounds=9)
    bench.note(
        f"The relay peaks at {peaks[0]:.0f} MB after {tenth:,} events, and {peaks[-1]:.0f} MB after all.",
        met=peaks[-1] < 1.1 * peaks[0],
    )
