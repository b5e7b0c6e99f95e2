import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from django_redisops.core import Command
from django_redisops.exceptions import RedisUnavailable


def eventually(condition, timeout=20, explain=str):
    """Return the condition's first true result, or fail."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still false after {timeout} s. {explain()}"
        time.sleep(0.01)
    return result


def wait_for_recovery():
    """Wait until this process's breaker lets commands through again."""

    def answers():
        try:
            return Command("PING").perform()
        except RedisUnavailable:
            return False

    eventually(answers)


def in_parallel(function, count):
    """Call `function(index)` in `count` threads at once and return the results in order."""

    def call(index):
        try:
            return function(index)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(call, range(count)))
