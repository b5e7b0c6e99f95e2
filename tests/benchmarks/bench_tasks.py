"""The Tasks backend beside django-ox: the same no-op task on one PostgreSQL, both keeping results."""

import contextlib
import logging
import sys

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection, transaction

from tests.benchmarks.harness import race
from tests.contrib import jobs

pytestmark = [
    pytest.mark.django_db(transaction=True, databases=["default", "other"]),
    pytest.mark.skipif(sys.version_info < (3, 12), reason="django-ox needs Python 3.12"),
]

OURS = "django_redisops.contrib.tasks.RedisOpsBackend"
ROUNDS = 3
ARGUMENTS = {"small": 7, "large": [{"sku": f"SKU-{n}", "quantity": n} for n in range(100)]}


@pytest.fixture(autouse=True)
def backends(settings, caplog, monkeypatch):
    # Without this, django-ox connects anew for every task.
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", None)
    connection.close()
    caplog.set_level(logging.WARNING, logger="django_ox")
    caplog.set_level(logging.WARNING, logger="django.tasks")
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "django_ox"]
    call_command("migrate", "django_ox", verbosity=0)
    settings.TASKS = {
        "default": {"BACKEND": "django_ox.backend.OxBackend"},
        "sql": {"BACKEND": OURS},
        "redis": {"BACKEND": OURS, "OPTIONS": {"STORE": "redis"}},
    }
    yield
    for model in apps.get_app_config("django_ox").get_models():
        model.objects.all().delete()


def seconds_per_task(alias, count, argument, *command):
    task = jobs.note.using(backend=alias)
    with transaction.atomic():
        results = [task.enqueue(argument) for _ in range(count)]
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    jobs.seen.clear()
    with contextlib.suppress(SystemExit):  # How ox_worker ends.
        call_command(*command, verbosity=0)
    assert len(jobs.seen) == count
    jobs.seen.clear()
    # From the first start to the last end, which leaves out either worker's start-up.
    first, last = task.get_result(results[0].id), task.get_result(results[-1].id)
    assert last.return_value == {"value": argument}
    return (last.finished_at - first.started_at).total_seconds() / count


@pytest.mark.parametrize(("size", "count", "target"), [("small", 5000, 10), ("large", 300, None)])
def test_running(report, size, count, target):
    argument, samples = ARGUMENTS[size], {"default": [], "sql": [], "redis": []}
    for _ in range(ROUNDS):
        samples["default"].append(seconds_per_task("default", 200, argument, "ox_worker", "--batch"))
        for store in ("sql", "redis"):
            command = ("redisops_worker", f"tasks.{store}.default", "--once")
            samples[store].append(seconds_per_task(store, count, argument, *command))
    for store in ("sql", "redis"):
        name = f"run a task, {size} argument, {store}"
        report.compare(name, ours=samples[store], peer="django-ox", theirs=samples["default"], target=target)
    report.assert_targets_met()


def test_enqueueing_and_reading(report):
    tasks = {alias: jobs.note.using(backend=alias) for alias in ("default", "sql", "redis")}
    for name, contenders in {
        "enqueue a task": {alias: lambda task=task: task.enqueue(7) for alias, task in tasks.items()},
        "read a result": {alias: task.enqueue(7).refresh for alias, task in tasks.items()},
    }.items():
        samples = race(contenders, calls=100, rounds=7)
        for store in ("sql", "redis"):
            report.compare(
                f"{name}, {store}", ours=samples[store], peer="django-ox", theirs=samples["default"]
            )
