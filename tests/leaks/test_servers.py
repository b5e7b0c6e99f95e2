"""Under pre-fork and gevent workers, results are right and nothing accumulates."""

import httpx
import pytest
from django.core.cache import cache

from django_redisops.core import key_prefix
from django_redisops.sessions import SessionStore
from tests.leaks.site import ALLOWED
from tests.support.waiting import eventually, in_parallel

WORKERS, CALLERS = 2, 8
# For each node: MAX_CONNECTIONS, as many again kept from waits, and none for a loop that has ended.
CONNECTIONS_PER_PROCESS = 4
GEVENT = ("--worker-class", "gevent")


class Site:
    def __init__(self, processes, *options, **keywords):
        application = "tests.leaks.site:used_application()"
        self.server = processes.gunicorn(*options, application=application, workers=WORKERS, **keywords)
        self.session = SessionStore()
        self.session.create()

    def fire(self, path, each=3):
        def call(index):
            headers = {"cookie": f"sessionid={self.session.session_key}", "connection": "close"}
            with httpx.Client(base_url=self.server.url, headers=headers, verify=False, timeout=60) as client:
                return [client.get(path).raise_for_status().json() for _ in range(each)]

        return [answer for answers in in_parallel(call, CALLERS) for answer in answers]

    def resources(self):
        """The fewest that each worker reports, since requests in flight hold some."""
        reports = []
        eventually(
            lambda: reports.extend(self.fire("/resources")) or len({r["pid"] for r in reports}) == WORKERS, 60
        )
        return {
            (pid, kind): min(report[kind] for report in reports if report["pid"] == pid)
            for pid in {report["pid"] for report in reports}
            for kind in ("threads", "files")
        }


def counts(answers):
    return sorted(answer["count"] for answer in answers)


@pytest.mark.parametrize(
    ("options", "keywords", "paths"),
    [
        pytest.param((), {"threads": 4}, ("/count", "/async/count"), id="threads"),
        pytest.param(GEVENT, {"preload": False}, ("/count", "/count"), id="gevent"),
        pytest.param(GEVENT, {}, ("/count", "/count"), id="gevent patching after the preload"),
    ],
)
def test_results_are_right_and_nothing_accumulates(
    processes, shared_redis, raw_redis, new_connections, options, keywords, paths
):
    site = Site(processes, *options, **keywords)
    site.resources()
    start = cache.get("count")
    answers = site.fire(paths[0]) + site.fire(paths[1])
    assert counts(answers) == [*range(start + 1, start + 49)]
    assert sum(answer["allowed"] for answer in answers) == ALLOWED
    assert counts(site.fire("/add")) == [*range(1, 25)]

    warm, keys = site.resources(), set(raw_redis.keys(key_prefix() + "*"))
    for path in (*paths, "/add"):
        site.fire(path, each=5)
    # Pools may still have been filling. A leak would be one for each of the 120 requests.
    room = CONNECTIONS_PER_PROCESS * len(shared_redis.nodes)
    eventually(
        lambda: all(count <= warm[name] + room for name, count in site.resources().items()),
        explain=lambda: f"{warm} became {site.resources()}",
    )
    eventually(lambda: new_connections() <= (WORKERS + 2) * room, explain=new_connections)
    assert set(raw_redis.keys(key_prefix() + "*")) <= keys
    assert [key for key in keys if raw_redis.pttl(key) == -1] == []


def test_recycled_workers_leave_no_connections_and_share_none(processes, shared_redis, new_connections):
    site = Site(processes, "--max-requests", 6, threads=1)
    assert counts(site.fire("/count", each=5)) == [*range(2, 42)]
    assert site.server.output.count("Booting worker") >= 6
    # The master and this process hold a few, as does each live worker.
    eventually(lambda: new_connections() <= 2 * (WORKERS + 2) * len(shared_redis.nodes), 20, new_connections)


OUTAGE_UNDER_GEVENT = """
import time
from django_redisops.core import Command, Sleep, get_server
from django_redisops.exceptions import RedisUnavailable
from gevent import monkey, spawn
monkey.patch_all()  # After the imports, as in gunicorn's workers with --preload.

import django_redisops.core.breaker as breaker
breaker.PROBE_INTERVAL = 600
spawn(Sleep(600).perform)
while not get_server().breaker.outage:
    try:
        Command("PING").perform()
    except RedisUnavailable:
        pass
time.sleep(0.2)
print("others still run")
"""


def test_waiting_out_an_outage_blocks_no_other_greenlet(own_redis, processes):
    with own_redis.stopped():
        assert "others still run" in processes.python(OUTAGE_UNDER_GEVENT).finish()
