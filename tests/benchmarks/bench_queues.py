"""No-op jobs in one process, against PGQueuer and Huey."""

import asyncio
import gc
import statistics
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import huey
import pgqueuer
import pytest
from django.core.management import call_command
from django.db import connection
from pgqueuer.types import QueueExecutionMode

from django_redisops.queues import DeadLetters, Queue, consumers, queue_stats, unregister
from django_redisops.queues.failures import fail
from django_redisops.workers import Worker
from tests.support.waiting import eventually

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.timeout(600)]

ROUNDS = 3
JOBS = 20_000


@pytest.fixture
def queue(request):
    declared = Queue("bench", store=request.param)
    declared.handler(lambda payload: None)
    yield declared
    unregister("bench")


def drain(queue):
    queue.push_many({"n": n} for n in range(JOBS))
    started = time.perf_counter()
    call_command("redisops_worker", "bench", "--once", verbosity=0)
    elapsed = time.perf_counter() - started
    assert queue.depth() == 0
    return elapsed / JOBS


async def drain_pgqueuer():
    given = connection.settings_dict
    link = await asyncpg.connect(host=given["HOST"], user=given["USER"], database=given["NAME"])
    queries = pgqueuer.Queries(pgqueuer.AsyncpgDriver(link))
    await queries.install()
    manager, ran = pgqueuer.QueueManager(queries), []

    @manager.entrypoint("noop")
    async def noop(job):
        ran.append(time.perf_counter())

    await queries.enqueue(["noop"] * JOBS, [b'{"n":1}'] * JOBS, [0] * JOBS)
    started = time.perf_counter()
    await manager.run(batch_size=100, mode=QueueExecutionMode.drain)
    await queries.uninstall()
    await link.close()
    assert len(ran) == JOBS
    return (ran[-1] - started) / JOBS  # Its shutdown is not counted against it.


def drain_huey(peer, task):
    for n in range(JOBS // 4):
        task({"n": n})
    worker = peer.create_consumer(workers=1)._create_worker()
    started = time.perf_counter()
    for _ in range(JOBS // 4):
        worker.loop()
    elapsed = time.perf_counter() - started
    assert peer.pending_count() == 0
    return elapsed / (JOBS // 4)


@pytest.mark.parametrize("queue", ["sql"], indirect=True)
def test_sql_store(queue, report):
    ours, theirs = zip(*[(drain(queue), asyncio.run(drain_pgqueuer())) for _ in range(ROUNDS)], strict=True)
    report.compare("no-op job, SQL store", ours=ours, peer="PGQueuer (batch 100)", theirs=theirs, target=2)
    report.assert_targets_met()


@pytest.mark.parametrize("queue", ["redis"], indirect=True)
def test_redis_store(queue, plain_redis, report):
    peer = huey.RedisHuey("bench", url=plain_redis.url, results=False)
    task = peer.task(name="noop")(lambda payload: None)
    ours, theirs = zip(*[(drain(queue), drain_huey(peer, task)) for _ in range(ROUNDS)], strict=True)
    report.compare("no-op job, Redis store", ours=ours, peer="Huey", theirs=theirs, target=5)
    report.assert_targets_met()


def work_off(consumer, count):
    started, done = time.perf_counter(), 0
    while done < count:
        done += consumer.work(count - done)
    return (time.perf_counter() - started) / count


@pytest.mark.parametrize("store", ["sql", "redis"])
def test_a_backlog_of_a_million(store, report):
    small, large = (Queue(name, store=store, register=False) for name in ("small", "large"))
    for each in (small, large):
        each.handler(lambda payload: None)
    (short,), (long,) = consumers([small]), consumers([large])

    def sample(queue, consumer):
        queue.push_many(range(5000))
        return work_off(consumer, 5000)

    # The SQL queues share a table, so the baseline has to come before the backlog.
    before = [sample(small, short) for _ in range(8)][1:]
    for _ in range(100):
        large.push_many(range(10_000))
    after = []
    for index in range(7):
        after.append(sample(large, long))
        if store == "redis":  # Its queues share nothing, so they can take turns.
            before[index] = sample(small, short)
    name = f"job behind a million, {store} store"
    report.compare(name, ours=after, peer="no backlog", theirs=before, target=0.83)

    tracemalloc.start()
    sizes = []
    for _ in range(2):
        work_off(long, 20_000)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory())
    tracemalloc.stop()
    growth = sizes[1][0] - sizes[0][0]
    report.note(
        f"{store} store: memory peaks at {sizes[1][1] // 1024} KiB, and 20,000 jobs add {growth // 1024} KiB"
    )
    assert growth < 256 * 1024
    report.assert_targets_met()


@pytest.mark.parametrize("store", ["sql", "redis"])
def test_a_hundred_thousand_dead_letters(store, report):
    queue = Queue("doomed", store=store, register=False)
    started = time.perf_counter()
    queue.push_many(range(100_000))
    pushed = time.perf_counter() - started
    kept = queue.store_for(None)
    while messages := kept.claim(0, 1000, 1):
        error = f"Error{'abcde'[messages[0].number % 5]}"
        kept.settle([], [fail(message, error, "a line\n" * 100, final=True) for message in messages], 1)
    dead, started = DeadLetters(queue), time.perf_counter()
    assert dead.count() == sum(group.count for group in dead.groups()) == queue_stats(queue).dead == 100_000
    assert len(dead.page(offset=50_000)) == 50
    read = time.perf_counter()
    assert dead.retry() == 100_000
    report.note(
        f"100,000 messages, {store} store: pushed in {pushed:.2f} s; as dead letters, counted, grouped and"
        f" paged in {read - started:.2f} s, and retried in {time.perf_counter() - read:.2f} s"
    )
    assert read - started < 1


@pytest.mark.parametrize("store", ["sql", "redis"])
def test_push_to_start(store, report):

    queue, waits = Queue("idle", store=store, register=False), []
    queue.handler(lambda pushed: waits.append(time.perf_counter() - pushed))
    worker = Worker(consumers([queue]))

    def push():
        try:
            for count in range(1, 41):
                time.sleep(0.03)
                queue.push(time.perf_counter())
                eventually(lambda count=count: len(waits) == count)
        finally:
            worker.stop()
            connection.close()

    with ThreadPoolExecutor() as threads:
        pushing = threads.submit(push)
        worker.run()
        pushing.result()
    median = statistics.median(waits)
    report.note(
        f"push to start, {store} store: median {median * 1000:.1f} ms, worst {max(waits) * 1000:.1f} ms"
    )
    assert median < 0.05
