"""Steady load without faults: samples of what the processes hold, and whether that stays flat."""

import os
import statistics
import time
from pathlib import Path

from django.db import connection

from tests.faults.checker import Finding
from tests.faults.history import History, record
from tests.faults.redis_faults import info
from tests.support.topologies import ask

SAMPLE_SECONDS = 2
# Growth that still counts as flat: a share, and an amount on top. Pools grow to the busiest moment so far.
MEMORY_SLACK = (0.01, 0.5)
COUNT_SLACK = (0.1, 3)


def sample_until(end, path, topology):
    groups = {each.pid: each.name for each in History.read(path)["started"]}
    while time.monotonic() < end:
        gauges = _process_gauges(groups)
        masters = [shard.master for shard in topology.shards]
        gauges["Redis keys"] = sum(ask(node, "DBSIZE") for node in masters)
        clients = [int(info(node, "INFO", "clients")["connected_clients"]) for node in topology.nodes]
        gauges["Redis connections"] = sum(clients)
        with connection.cursor() as cursor:
            cursor.execute("SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database()")
            (gauges["database connections"],) = cursor.fetchone()
        record("sample", gauges=gauges)
        time.sleep(SAMPLE_SECONDS)


def _process_gauges(groups):
    gauges = {"threads": 0, "open files": 0}
    for leader, name in groups.items():
        children = Path(f"/proc/{leader}/task/{leader}/children").read_text().split()
        gauges[f"{name} MB"] = 0
        for process in (Path("/proc", str(pid)) for pid in (leader, *children)):
            pages = int((process / "statm").read_text().split()[1])
            gauges[f"{name} MB"] += pages * os.sysconf("SC_PAGE_SIZE") / 2**20
            gauges["threads"] += len(os.listdir(process / "task"))
            gauges["open files"] += len(os.listdir(process / "fd"))
    return gauges


def levels(history):
    """Each gauge's median in each fifth of the run. The first fifth is for warming up."""
    samples = history["sample"]
    fifths = [samples[n * len(samples) // 5 : (n + 1) * len(samples) // 5] for n in range(5)]
    names = samples[0].gauges if samples else ()
    return {
        name: [statistics.median(each.gauges[name] for each in fifth) for fifth in fifths] for name in names
    }


def flatness(history):
    for name, (_, early, *_, late) in levels(history).items():
        share, amount = MEMORY_SLACK if name.endswith("MB") else COUNT_SLACK
        if late > early * (1 + share) + amount:
            yield Finding("flat", f"{name} grew from {early:.1f} to {late:.1f}.")
