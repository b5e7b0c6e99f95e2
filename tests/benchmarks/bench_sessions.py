"""How long one browser's parallel requests take, through gunicorn."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest

from django_redisops.sessions import SessionStore
from tests.support.stack import whole_stack  # noqa: F401


@pytest.mark.django_db(transaction=True)
def test_parallel_requests_on_one_session(processes, configure, report):
    configure(SESSION_READONLY=["GET"], RATE_LIMIT=None)
    url = processes.gunicorn(threads=12).url
    store = SessionStore()
    store.create()

    def burst(path, method, count):
        request = Request(url + path, method=method, headers={"Cookie": f"sessionid={store.session_key}"})
        started = time.perf_counter()
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(lambda _: urlopen(request).read(), range(count)))
        return time.perf_counter() - started

    reads = statistics.median(burst("/slow-read", "GET", 12) for _ in range(5))
    writes = statistics.median(burst("/add?sleep=0.05", "POST", 6) for _ in range(5))
    report.note(f"12 parallel 200 ms GETs, read-only: {reads * 1000:.0f} ms")
    report.note(f"6 parallel 50 ms POSTs, locked: {writes * 1000:.0f} ms")
    assert SessionStore(store.session_key)["n"] == 30
    assert reads < 0.2 * 1.5
    assert writes < 0.3 * 1.5
