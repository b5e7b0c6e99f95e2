import asyncio
import contextlib
import time

import pytest
from django.db import transaction

from django_redisops.core import arun, get_server, run
from django_redisops.core.wakeup import Waiter, wake, wake_on_commit


@pytest.mark.django_db(transaction=True)
def test_only_a_commit_wakes():
    waiter = Waiter(["kept", "undone"])
    with transaction.atomic():
        with contextlib.suppress(KeyError), transaction.atomic():
            wake_on_commit("undone", "default")
            wake_on_commit("kept", "default")
            raise KeyError
        wake_on_commit("kept", "default")
        assert run(waiter.wait(0.05)) == set()
    assert asyncio.run(arun(waiter.wait(10))) == {"kept"}
    assert run(waiter.wait(0.05)) == set()


def test_a_burst_shares_wakeups():
    before = get_server().round_trips
    for _ in range(5000):
        wake("burst")
    assert run(Waiter(["burst"]).wait(10)) == {"burst"}
    assert get_server().round_trips - before < 500


def test_a_frozen_redis_holds_up_no_caller_and_fails_no_waiter(own_redis):
    with own_redis.frozen():
        started = time.monotonic()
        wake("a")
        wake("b")
        assert time.monotonic() - started < 0.9
        assert run(Waiter(["a"]).wait(0.05)) == set()
