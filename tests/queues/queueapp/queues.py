"""The queue of the workers that tests start. Only they have the TEST_QUEUE setting."""

import os
import signal
import time
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import Group
from django.db import connection

from django_redisops.queues import Queue


def note(event, job):
    with open(settings.TEST_JOURNAL, "a") as journal:
        journal.write(f"{event} {job['n']} {os.getpid()} {time.time()}\n")


def perform(job):
    note("start", job)
    if job.get("kill"):
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    if job.get("write"):
        Group.objects.create(name=f"{job['n']} by {os.getpid()}")
    if job.get("disconnect"):
        with connection.cursor() as cursor:
            cursor.execute("BEGIN")  # Else pgbouncer may lend this very backend to its killer.
            cursor.execute("SELECT pg_backend_pid()")
            other = connection.copy()
            other.cursor().execute("SELECT pg_terminate_backend(%s, 10000)", cursor.fetchone())
            other.close()
    while "until" in job and not Path(job["until"].format(pid=os.getpid())).exists():
        time.sleep(0.01)
    if "sleep" in job:
        time.sleep(job["sleep"])
    note("end", job)


if options := getattr(settings, "TEST_QUEUE", None):
    Queue("work", **options).handler(atomic=settings.TEST_ATOMIC)(perform)
