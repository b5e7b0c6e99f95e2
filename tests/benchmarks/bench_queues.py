"""Queues

Times are for each no-op job, in one process; ours include the worker's start and end. PGQueuer claims
batches of 100 through asyncpg and uvloop. Its sync push uses Django's connection, as ours does; its async one
uses asyncpg, outside Django's transactions. Huey has no async form, and keeps no lease: a worker's crash
loses its job. Neither has atomic or batch handlers.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

import asyncpg
import huey
import pytest
import uvloop
from asgiref.sync import sync_to_async
from django.db import connection
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries
from pgqueuer.types import QueueExecutionMode

from django_redisops.queues import Queue, consumers
from django_redisops.workers import Worker
from tests.benchmarks.calls import worker
from tests.benchmarks.floors import Table, sql
from tests.benchmarks.harness import LARGE, SMALL, Floor, Peer, Tenfold, Tenth
from tests.benchmarks.timing import Work

pytestmark = pytest.mark.django_db(transaction=True)


class InSql:
    """The peer and the floor of the SQL store."""

    store, label, peer, target = "sql", "SQL", "PGQueuer", 2

    def __init__(self, bench):
        given, self.run = connection.settings_dict, bench.loop.run
        self.connect = partial(
            asyncpg.connect, host=given["HOST"], user=given["USER"], database=given["NAME"]
        )
        self.link = self.run(self.connect())
        self.queries, self.table = Queries(AsyncpgDriver(self.link)), Table()
        self.run(self.queries.install())
        self.sync_queries = SyncQueries(SyncPsycopgDriver(connection.connection))
        self.bare_push, self.bare_push_many = self.table.insert, self.table.insert_many

    def close(self):
        self.run(self.queries.uninstall())
        self.run(self.link.close())

    def push_many(self, payloads, queries=None):
        encoded, count = [json.dumps(payload).encode() for payload in payloads], len(payloads)
        return (queries or self.sync_queries).enqueue(["noop"] * count, encoded, [0] * count)

    def push(self, payload):
        self.push_many([payload])

    def apush(self, payload):
        return self.push_many([payload], self.queries)

    def running(self, payload, count):
        async def drain():
            link = await self.connect()
            manager, ran = QueueManager(Queries(AsyncpgDriver(link))), []

            @manager.entrypoint("noop")
            async def noop(job):
                json.loads(job.payload)
                ran.append(time.perf_counter())

            started = time.perf_counter()
            await manager.run(batch_size=100, mode=QueueExecutionMode.drain)
            await link.close()
            assert len(ran) == count
            return ran[-1] - started  # Its shutdown is not counted against it.

        def fill():
            sql("TRUNCATE pgqueuer, pgqueuer_log")
            self.push_many([payload] * count)

        return Work(lambda: uvloop.run(drain()), count, fill, clocked=True, counted=False)

    def bare_running(self, payload, count):
        def drain():
            for batch in self.table.batches():
                list(map(json.loads, batch))

        return Work(drain, count, partial(self.table.refill, [payload] * count))


class OnRedis:
    store, label, peer, target = "redis", "Redis", "Huey", 5

    def __init__(self, raw, url):
        self.raw, self.huey = raw, huey.RedisHuey("bench", url=url, results=False)
        self.push = self.huey.task(name="noop")(lambda payload: None)
        self.apush = sync_to_async(lambda payload: self.push(payload))

    def close(self):
        self.huey.storage.close()

    def push_many(self, payloads):
        for payload in payloads:
            self.push(payload)

    def bare_push(self, payload):
        self.bare_push_many([payload])

    def bare_push_many(self, payloads):
        self.raw.call("RPUSH", "bare", *map(json.dumps, payloads))

    def running(self, payload, count):
        loop, count = self.huey.create_consumer(workers=1)._create_worker().loop, min(count, 500)
        fill = partial(self.push_many, [payload] * count)
        return Work(
            lambda: [loop() for _ in range(count)], count, fill, lambda: not self.huey.pending_count()
        )

    def bare_running(self, payload, count):
        def drain():
            while batch := self.raw.call("LPOP", "bare", 1000):
                list(map(json.loads, batch))

        return Work(drain, count, partial(self.bare_push_many, [payload] * count))


@pytest.fixture(params=["sql", "redis"])
def place(request, bench, raw, plain_redis):
    place = InSql(bench) if request.param == "sql" else OnRedis(raw, plain_redis.url)
    yield place
    place.close()


def test_pushing(bench, place):
    queue = Queue("bench", store=place.store)
    bench.compare_payloads(
        f"`push`, {place.label}",
        lambda data: (
            partial(queue.push, data),
            Peer(place.peer, partial(place.push, data)),
            Floor("one write", partial(place.bare_push, data)),
        ),
    )
    theirs = Peer(place.peer, partial(place.apush, SMALL))
    bench.compare(f"`apush`, {place.label}", partial(queue.apush, SMALL), theirs)

    def batches(push_many, size=100):
        return Work(partial(push_many, [SMALL] * size), size)

    bench.compare(
        f"`push_many` of 100, {place.label}",
        batches(queue.push_many),
        Peer(place.peer, batches(place.push_many)),
        Floor("one write", batches(place.bare_push_many)),
        Tenfold("jobs", batches(queue.push_many, 1000)),
    )


def running(queue, payload, count):
    def fill():
        sql("TRUNCATE redisops_message")
        queue.push_many([payload] * count)

    return Work(worker(queue.name), count, fill, lambda: not queue.depth())


async def anoop(payload):
    pass


def test_running(bench, place):
    plain, async_, batched = (Queue(name, store=place.store) for name in ("plain", "async", "batched"))
    plain.handler(lambda payload: None)
    async_.handler(anoop)
    batched.batch_handler(size=100)(lambda payloads: None)

    def contenders(data):
        count = 20_000 if data is SMALL else 2000 if data is LARGE else 200
        return (
            running(plain, data, count),
            Peer(place.peer, place.running(data, count // 2), place.target if data is SMALL else 1),
            Floor("bare batches", place.bare_running(data, count)),
            *([Tenth("jobs", running(plain, data, count // 10))] if data is SMALL else []),
        )

    bench.compare_payloads(f"Run a job, {place.label}", contenders, rounds=3)
    theirs = Peer(place.peer, place.running(SMALL, 5000))
    rows = [("an async handler", async_, 5000, theirs), ("a batch handler", batched, 10_000)]
    if place.store == "sql":
        rows.append(("an atomic handler", atomic := Queue("atomic"), 500))
        atomic.handler(atomic=True)(lambda payload: None)
    for name, queue, count, *peers in rows:
        ours, tenth = (running(queue, SMALL, each) for each in (count, count // 10))
        bench.compare(f"Run {name}, {place.label}", ours, *peers, Tenth("jobs", tenth), rounds=3)


def test_push_to_start(bench, place):
    queue, waits = Queue("idle", store=place.store), SimpleQueue()
    queue.handler(lambda pushed: waits.put(time.perf_counter() - pushed))
    idle = Worker(consumers([queue]))

    def push_and_wait():
        queue.push(time.perf_counter())
        return waits.get(timeout=20)

    def measure():
        try:
            work = Work(push_and_wait, before=lambda: time.sleep(0.03), clocked=True, counted=False)
            bench.compare(f"From push to start, idle worker, {place.label}", work, within=0.05)
        finally:
            idle.stop()
            connection.close()

    with ThreadPoolExecutor() as threads:
        measuring = threads.submit(measure)
        idle.run()
        measuring.result()
