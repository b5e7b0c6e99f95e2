"""What holds both in Redis and in local mode."""

import asyncio
import threading
import time
from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.urls import ResolverMatch
from django.utils.decorators import method_decorator
from django.views import View

from django_redisops.locks import Lock, LockLost, LockTimeout, locked
from tests.support.waiting import eventually


@pytest.fixture(autouse=True, params=["redis", "local"])
def mode(request, configure, tmp_path):
    if request.param == "local":
        configure(URL=None, LOCAL_DIR=str(tmp_path / "local"))
    return request.param


def is_free(name):
    lock = Lock(name)
    if taken := lock.acquire(wait=0):
        lock.release()
    return taken


def test_the_body_never_runs_unlocked():
    with Lock("a"), pytest.raises(LockTimeout, match="'a'"), Lock("a", wait=timedelta(milliseconds=50)):
        pytest.fail("The body ran.")
    assert is_free("a")


def test_names_are_text():
    names = [
        "a",
        "A",
        "{a}",
        "a}:waiters",
        "a:waiters",
        "*",
        " ",
        "\n",
        "../x",
        "\ud800",
        "x" * 10_000,
        "x" * 10_001,
    ]
    assert all(Lock(name).acquire(wait=0) for name in names)


def test_processes_exclude_each_other_and_fences_rise(processes, tmp_path):
    ledger = tmp_path / "ledger"
    ledger.write_text("")
    code = f"""
import asyncio, pathlib, time
from django_redisops.locks import Lock
ledger = pathlib.Path({str(ledger)!r})
def append(lock):
    before = ledger.read_text()
    time.sleep(0.001)
    ledger.write_text(f"{{before}} {{lock.fence}}")
async def once():
    async with Lock("ledger", wait=60) as lock:
        append(lock)
async def main():
    await asyncio.gather(*(once() for _ in range(15)))
asyncio.run(main())
for _ in range(15):
    with Lock("ledger", wait=None) as lock:
        append(lock)
"""
    for child in [processes.python(code) for _ in range(3)]:
        child.finish()
    fences = [int(fence) for fence in ledger.read_text().split()]
    assert len(fences) == 90
    assert fences == sorted(set(fences))


def test_a_holder_whose_lease_ended_is_told_and_frees_nothing():
    second = Lock("a")
    with pytest.raises(LockLost), Lock("a", lease=0.05) as first:
        assert second.acquire()
    assert second.fence > first.fence
    assert not is_free("a")
    second.release()


def test_losing_the_lock_does_not_replace_the_bodys_error(caplog):
    def body():
        with Lock("a", lease=0.05):
            assert Lock("a").acquire()
            raise KeyError("from the body")

    with pytest.raises(KeyError):
        body()
    assert "was lost" in caplog.text


def test_extend_and_check():
    lock = Lock("a", lease=30)
    assert lock.acquire()
    lock.check()
    lock.extend(0.05)
    assert Lock("a").acquire(wait=10)
    assert not lock.held
    with pytest.raises(LockLost):
        lock.check()
    with pytest.raises(LockLost):
        asyncio.run(lock.aextend())


def test_renewal_outlasts_the_lease_but_not_the_cap():
    started = time.monotonic()
    with pytest.raises(LockLost), Lock("a", lease=0.9, renew=True, max_hold=1.5):
        assert Lock("a").acquire(wait=10)
    assert 1.5 <= time.monotonic() - started < 5
    eventually(lambda: "redisops-lock" not in {thread.name for thread in threading.enumerate()})


def test_a_renewing_holder_that_dies_frees_the_lock_within_a_lease(processes):
    child = processes.python(
        "from django_redisops.locks import Lock; import time\n"
        "with Lock('a', lease=1, renew=True): print('held'); time.sleep(60)"
    )
    eventually(lambda: "held" in child.output)
    assert not is_free("a")
    child.kill()
    assert Lock("a").acquire(wait=1.5)


def test_one_object_serves_one_holder():
    lock = Lock("a")
    with lock, pytest.raises(RuntimeError, match="already in use"):
        lock.acquire()
    with lock:
        lock.release()
    with pytest.raises(LockLost, match="not held"):
        lock.release()


@pytest.mark.parametrize(
    "options", [{"name": ""}, {"name": 7}, {"lease": 0}, {"wait": -1}, {"max_hold": "x"}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Lock(**{"name": "a", **options})


def test_the_decorator_locks_by_argument():
    @locked("billing:{user_id}:{currency}", wait=0)
    def bill(user_id, currency="EUR"):
        return is_free(f"billing:{user_id}:EUR")

    @locked(lambda user_id: f"billing:{user_id}:EUR", wait=0)
    async def abill(user_id):
        return "billed"

    assert bill(7) is False
    with Lock("billing:7:EUR"):
        assert asyncio.run(abill(8)) == "billed"
        with pytest.raises(LockTimeout):
            bill(user_id=7)
        with pytest.raises(LockTimeout):
            asyncio.run(abill(7))


def test_the_decorator_refuses_what_it_cannot_guard():
    with pytest.raises(ValueError, match=r"\{user\}"):
        locked("billing:{user}")(lambda user_id: None)
    with pytest.raises(TypeError, match="generator"):
        locked("a")(lambda: (yield))
    with pytest.raises(TypeError, match="coroutine"):
        locked("a")(lambda: asyncio.sleep(0))()


def test_a_view_answers_503_where_a_helper_raises(rf):
    @locked("order:{pk}", wait=0)
    def view(request, pk):
        return HttpResponse()

    class Page(View):
        @method_decorator(locked("order:{pk}", wait=0))
        def get(self, request, **kwargs):
            return HttpResponse()

    @locked("order:{pk}", wait=0)
    def helper(request, pk):
        return True

    request = rf.get("/")
    request.resolver_match = ResolverMatch(view, (), {})
    assert view(request, pk=1).status_code == Page.as_view()(request, pk=1).status_code == 200
    with Lock("order:1"):
        assert view(request, pk=1).status_code == Page.as_view()(request, pk=1).status_code == 503
        assert view(request, pk=1)["Retry-After"] == "1"
        with pytest.raises(LockTimeout):
            helper(request, 1)


@pytest.mark.parametrize("mode", ["local"], indirect=True)
def test_local_files_are_private(tmp_path):
    assert is_free("a")
    assert (tmp_path / "local").stat().st_mode & 0o077 == 0
    (tmp_path / "local").chmod(0o777)
    with pytest.raises(ImproperlyConfigured, match="only this user"):
        is_free("a")


def test_a_views_own_error_reaches_its_transaction(rf):
    @locked("a")
    def view(request):
        with Lock("a", wait=0):
            return HttpResponse()

    with pytest.raises(LockTimeout):
        view(rf.get("/"))


def test_a_short_lease_is_renewed_while_a_long_one_waits_for_its_turn():
    with Lock("long", lease=600, renew=True), Lock("short", lease=0.9, renew=True) as short:
        time.sleep(1.2)
        assert short.held
        assert not Lock("short").acquire(wait=0)


def test_holds_that_end_before_their_first_renewal_start_no_thread(monkeypatch):
    started, start = [], threading.Thread.start
    with Lock("first", renew=True):
        monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    for _ in range(5):
        with Lock("a", renew=True):
            pass
    assert started == []
