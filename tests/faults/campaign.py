"""Many runs side by side, each in a process forked from this one, on one PostgreSQL server."""

import contextlib
import gc
import importlib
import multiprocessing
import pickle
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import psycopg
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection

from tests.faults import checker, soak, terms
from tests.faults.figures import Figures
from tests.faults.forking import child
from tests.faults.run import Run, perform
from tests.faults.site.models import TRIGGERS
from tests.support.servers import private_postgres

PRELOADED = (
    "tests.faults.site.urls",
    "django.core.handlers.asgi",
    "django_redisops.cache",
    "django_redisops.contrib.celery.delivery",
    "django_redisops.sessions.middleware",
    "django_redisops.visits.middleware",
    "django_redisops.management.commands.redisops_outbox",
    "django_redisops.management.commands.redisops_worker",
    "celery.apps.worker",
    "celery.bin.celery",
    "kombu.transport.redis",
    "servestatic.middleware",
    "gunicorn.workers.gthread",
    "uvicorn.loops.auto",
    "uvicorn.protocols.http.auto",
    "uvicorn.protocols.websockets.auto",
)


class Outcome(NamedTuple):
    run: Run
    violations: list
    figures: Figures
    levels: dict
    directory: Path


@contextlib.contextmanager
def prepared():
    """Start PostgreSQL with a database for runs to copy, and yield a folder for their histories and logs."""
    with private_postgres("fsync=off", "max_connections=600") as address:
        with psycopg.connect(host=address["HOST"], user=address["USER"], autocommit=True) as server:
            server.execute("CREATE DATABASE blank")
        connection.settings_dict.update(address)
        call_command("migrate", run_syncdb=True, skip_checks=True, verbosity=0)
        call_command("loaddata", "products", skip_checks=True, verbosity=0)
        for name in terms.SHOPPERS:
            User.objects.create_user(name, f"{name}@example.com", terms.PASSWORD)
        with connection.cursor() as cursor:
            for trigger in TRIGGERS:
                cursor.execute(trigger)
        connection.close()
        for module in PRELOADED:
            importlib.import_module(module)
        gc.freeze()
        folder = Path(tempfile.mkdtemp(prefix="redisops-faults-"))
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError):  # What failed runs left is kept.
                folder.rmdir()


def outcomes(runs, folder, side_by_side):
    """Yield each run's outcome as it ends."""
    waiting, running = list(runs), {}
    try:
        while waiting or running:
            while waiting and len(running) < side_by_side:
                run, stack = waiting.pop(0), contextlib.ExitStack()
                running[stack.enter_context(child(_judge, run, folder / str(run))).pid] = run, stack
            for pid in _ended(running):
                run, stack = running.pop(pid)
                stack.close()
                yield pickle.loads((folder / str(run) / "outcome").read_bytes())
    finally:
        for _, stack in running.values():
            stack.close()


def _ended(pids):
    time.sleep(0.1)
    alive = {process.pid for process in multiprocessing.active_children()}
    return [pid for pid in pids if pid not in alive]


def _judge(run, directory):
    try:
        history = perform(run, directory)
        findings = [*checker.check(history), *soak.flatness(history)]
        violations = [finding for finding in findings if not finding.excused]
        outcome = Outcome(run, violations, Figures.of(history, findings), soak.levels(history), directory)
    except Exception:
        outcome = Outcome(run, [checker.Finding("harness", traceback.format_exc())], Figures(), {}, directory)
    (directory / "outcome").write_bytes(pickle.dumps(outcome))
