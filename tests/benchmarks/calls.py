"""Calls that several benchmarks time."""

import contextlib
import io

from django.core.management import call_command
from django.db import transaction


def command(*arguments):
    def call():
        with contextlib.suppress(SystemExit):  # How django-ox's worker ends.
            call_command(*arguments, verbosity=0, stdout=io.StringIO())

    return call


def worker(queue_name):
    return command("redisops_worker", queue_name, "--once")


relay = command("redisops_outbox", "--once")


def atomically(function, times=1):
    def call():
        with transaction.atomic():
            for _ in range(times):
                function()

    return call
