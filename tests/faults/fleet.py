"""The shop's processes, and the faults that strike them and their connections to database and broker."""

import contextlib
import os
import random
import signal
import time
import traceback

import gunicorn.app.base
import uvicorn
from config.celery import app as celery_app
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection

from tests.faults.history import record
from tests.faults.terms import WORKER_LEASE
from tests.support.topologies import ask

ROLES = {
    "web": ("gunicorn", "uvicorn"),
    "relay": ("relay-1", "relay-2"),
    "worker": ("worker-1", "worker-2"),
    "drainer": ("drainer-1", "drainer-2"),
}
FAULTS = (*(f"{verb} {role}" for verb in ("kill", "freeze") for role in ROLES), "cut database", "cut broker")
DRAINER_FREEZE = 4  # Long enough for the other to write the same batch, and the next.


class _Gunicorn(gunicorn.app.base.BaseApplication):
    def __init__(self, **options):
        self.options = options
        super().__init__()

    def load_config(self):
        for name in self.options.keys() & self.cfg.settings.keys():
            self.cfg.set(name, self.options[name])

    def load(self):
        return get_wsgi_application()


def _play(name, listeners, broker):
    # Under ASGI each request has a thread of its own, so a connection cannot be kept.
    connection.settings_dict["CONN_MAX_AGE"] = 0 if name == "uvicorn" else None
    # All but Celery's worker log in as a user that `cut broker` can lock out.
    os.environ["CELERY_BROKER_URL"] = broker.url.replace("//", "//" if name == "celery" else "//shop:any@")
    if name == "gunicorn":
        # It is async only, and would leave no server that runs the middlewares' sync code.
        settings.MIDDLEWARE.remove("servestatic.middleware.ServeStaticMiddleware")
        _Gunicorn(bind=f"fd://{listeners[name].fileno()}", threads=10, control_socket_disable=True).run()
    elif name == "uvicorn":
        options = uvicorn.Config(get_asgi_application(), lifespan="off", log_config=None, access_log=False)
        uvicorn.Server(options).run([listeners[name]])
    elif name in ROLES["relay"]:
        call_command("redisops_outbox", skip_checks=True)
    elif name in ROLES["worker"]:
        call_command("redisops_worker", concurrency=2, skip_checks=True)
    elif name in ROLES["drainer"]:
        call_command("redisops_drain_visits", skip_checks=True)
    else:
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        celery_app.worker_main(["worker", "--pool=threads", "--concurrency=2", "--without-mingle"])


class Fleet:
    """Each member is a process group. One of each role reaches Redis through the proxies."""

    def __init__(self, seed, directory, listeners, network, broker):
        self.random = random.Random(f"fleet {seed}")
        self.directory, self.listeners, self.network, self.broker = directory, listeners, network, broker
        ask(broker, "ACL", "SETUSER", "shop", "on", "nopass", "~*", "&*", "+@all")
        self.proxied = {self.random.choice(names) for names in ROLES.values()}
        self.pids = {}

    def supervise(self, faults, storm, calm, parent):
        """Run until terminated. From `storm` until `calm`, inject the faults, up to two at a time."""
        try:
            for name in (*(name for names in ROLES.values() for name in names), "celery"):
                self.start(name)
            plan = self._plan(faults)
            tracks = {self._track(plan, calm, busy): 0 for busy in [set()] for _ in range(2 if faults else 0)}
            while os.getppid() == parent:
                for track, due in list(tracks.items()):
                    if storm.is_set() and time.monotonic() >= due:
                        tracks[track] = time.monotonic() + next(track, float("inf"))
                self._notice_exits()
                time.sleep(0.05)
        finally:
            for name in list(self.pids):
                self.kill(name)

    def start(self, name):
        if pid := os.fork():
            os.setpgid(pid, pid)
            self.pids[name] = pid
            record("started", name=name, pid=pid)
            return
        try:
            os.setpgid(0, 0)
            log = os.open(self.directory / f"{name}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.chdir(self.directory)  # The shop's mail goes there.
            if name in self.proxied:
                self.network.route_through_proxies()
            _play(name, self.listeners, self.broker)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def kill(self, name):
        pid = self.pids.pop(name)
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)

    def _notice_exits(self):
        for name, pid in list(self.pids.items()):
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                record("exited", name=name)
                self.kill(name)
                self.start(name)

    def _plan(self, faults):
        while True:
            yield from self.random.sample(faults, len(faults))

    def _track(self, plan, calm, busy):
        """Yields how long to wait before each next step."""
        yield self.random.uniform(0, 2)
        while not calm.is_set():
            fault, started = next(plan), time.time()
            verb, role = fault.split()
            if role == "drainer" and busy.intersection(ROLES[role]):
                yield 0.1  # A late write matters only if the other drainer has gone ahead.
                continue
            name = self.random.choice(
                [name for name in ROLES.get(role, [None]) if name not in busy] or [None]
            )
            busy.add(name)
            if verb == "kill":
                self.kill(name)
                yield self.random.uniform(0.1, 0.6)
                self.start(name)
            elif verb == "freeze":
                os.killpg(self.pids[name], signal.SIGSTOP)
                yield DRAINER_FREEZE if role == "drainer" else self.random.uniform(0.4, 1.6) * WORKER_LEASE
                os.killpg(self.pids[name], signal.SIGCONT)
            elif role == "broker":
                ask(self.broker, "ACL", "SETUSER", "shop", "off")
                ask(self.broker, "CLIENT", "KILL", "USER", "shop")
                yield self.random.uniform(0.5, 2)
                ask(self.broker, "ACL", "SETUSER", "shop", "on")
            else:
                _cut_database_connections()
            busy.discard(name)
            record("fault", name=fault, started=started, victim=name)
            yield self.random.uniform(0.5, 2)


def _cut_database_connections():
    with contextlib.closing(connection), connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
