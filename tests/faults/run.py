"""One run: its own Redis, database and processes, the load, the faults, and the history they leave."""

import contextlib
import os
import socket
import time
from dataclasses import dataclass

import psycopg
import pytest
from django.conf import settings
from django.db import connection

from django_redisops import conf
from django_redisops.testing import PrivateRedis
from tests.faults import ending, fleet, history, load, network, redis_faults, soak, terms
from tests.faults.forking import FORK, child
from tests.faults.history import History, record
from tests.faults.plants import PLANTS
from tests.support.waiting import eventually

ALL_FAULTS = (*fleet.FAULTS, *redis_faults.FAULTS)
LEAST_REQUESTS_PER_SECOND, MAX_STRETCH = 20, 3
RECOVERY_SECONDS = 45  # Only a run that is about to fail waits this long.
OVERRUN_SECONDS = 300  # The load ends by itself this long after it should have been told to.


@dataclass(frozen=True)
class Run:
    topology: str
    seed: int
    seconds: float
    faults: tuple = ALL_FAULTS
    plant: str | None = None

    def __str__(self):
        return "-".join(str(part) for part in (self.topology, self.seed, self.plant) if part is not None)


def perform(run, directory):
    """This changes the process's settings and may plant a bug, so call it in a process of its own."""
    directory.mkdir()
    path = directory / "history.jsonl"
    history.begin(path)
    patience = RECOVERY_SECONDS / (3 if run.plant else 1)  # A planted bug is expected to fail.
    if run.plant:
        PLANTS[run.plant].apply(pytest.MonkeyPatch())
    with contextlib.ExitStack() as stack:
        stack.enter_context(_own_database(directory.name))
        topology = stack.enter_context(redis_faults.TOPOLOGIES[run.topology]().running())
        settings.REDISOPS |= {"URL": topology.url, "LOCAL_DIR": directory / "local"}
        conf.reset()
        proxies = stack.enter_context(network.proxies(topology.nodes))
        tags = [terms.LIMIT_TAG, terms.STREAM_TAG, terms.CACHE_TAG, load.lock_name(run.seed)]
        nemesis = redis_faults.RedisFaults(run.seed, topology, proxies, tags)

        listeners = {name: socket.create_server(("127.0.0.1", 0), backlog=512) for name in fleet.ROLES["web"]}
        ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
        storm, calm, recovered = FORK.Event(), FORK.Event(), FORK.Event()
        deadline = time.monotonic() + run.seconds + OVERRUN_SECONDS
        site = fleet.Fleet(run.seed, directory, listeners, proxies, stack.enter_context(PrivateRedis()))
        faults = [fault for fault in run.faults if fault in fleet.FAULTS]
        stack.enter_context(child(site.supervise, faults, storm, calm, os.getpid()))
        stack.enter_context(child(load.generate, run.seed, ports, calm, recovered, deadline))
        _await_first_answers(path)
        storm.set()
        if run.faults or run.plant:
            nemesis.inject(run.faults, _has_had_enough(path, run.seconds))
        else:
            soak.sample_until(time.monotonic() + run.seconds, path, topology)
        calm.set()
        record("calm", clients_recovered=recovered.wait(patience))
        return ending.final_history(path, nemesis, patience)


def _await_first_answers(path):
    def is_warm():
        time.sleep(0.1)
        so_far = History.read(path)
        servers = {each.server for each in so_far.acknowledged("add")}
        return servers == set(fleet.ROLES["web"]) and any(
            each.sink == "Celery worker" for each in so_far["delivery"]
        )

    eventually(is_warm, timeout=RECOVERY_SECONDS, explain=lambda: "The site did not start.")


def _has_had_enough(path, seconds):
    """On a slow machine the faults go on for longer, so that they still meet enough requests."""
    started = time.monotonic()

    def test():
        stretch = (time.monotonic() - started) / seconds
        return stretch > MAX_STRETCH or (
            stretch > 1 and len(History.read(path)["request"]) >= LEAST_REQUESTS_PER_SECOND * seconds
        )

    return test


@contextlib.contextmanager
def _own_database(name):
    database = connection.settings_dict

    def administer(statement):
        with psycopg.connect(host=database["HOST"], user=database["USER"], autocommit=True) as server:
            server.execute(statement)

    administer(f'CREATE DATABASE "{name}" TEMPLATE blank')
    database["NAME"] = name
    try:
        yield
    finally:
        administer(f'DROP DATABASE "{name}" WITH (FORCE)')
