"""Steady load without faults: samples of what the processes hold."""

import os
import time
from pathlib import Path

from django.db import connection

from tests.faults.history import History, record
from tests.faults.redis_faults import info
from tests.support.topologies import ask

SAMPLE_SECONDS = 2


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
