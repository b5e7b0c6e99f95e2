"""One run: its own Redis, database and processes, the load, the faults, and the history they leave."""

import contextlib
import json
import os
import socket
import time
from dataclasses import dataclass

import psycopg
import redis
from django.conf import settings
from django.db import OperationalError, connection

from django_redisops import conf, outbox
from django_redisops.exceptions import RedisUnavailable
from django_redisops.queues import registered_queues
from tests.faults import fleet, history, load, network, redis_faults, soak, terms
from tests.faults.forking import FORK, child
from tests.faults.history import History, record
from tests.faults.plants import PLANTS
from tests.faults.site.models import Order, Receipt
from tests.faults.site.queues import as_order
from tests.support.topologies import ask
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
        PLANTS[run.plant].apply()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_own_database(directory.name))
        topology = stack.enter_context(redis_faults.TOPOLOGIES[run.topology]().running())
        settings.REDISOPS |= {"URL": topology.url, "LOCAL_DIR": directory / "local"}
        conf.reset()
        proxies = stack.enter_context(network.proxies(topology.nodes))
        tags = [terms.LIMIT_TAG, terms.STREAM_TAG, load.lock_name(run.seed)]
        nemesis = redis_faults.RedisFaults(run.seed, topology, proxies, tags)

        listeners = {name: socket.create_server(("127.0.0.1", 0), backlog=512) for name in fleet.ROLES["web"]}
        ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
        storm, calm = FORK.Event(), FORK.Event()
        deadline = time.monotonic() + run.seconds + OVERRUN_SECONDS
        site = fleet.Fleet(run.seed, directory, listeners, proxies)
        faults = [fault for fault in run.faults if fault in fleet.FAULTS]
        stack.enter_context(child(site.supervise, faults, storm, calm, os.getpid()))
        for name in terms.LISTENERS:
            stack.enter_context(child(load.listen, name, ports["uvicorn"], deadline))
        with child(load.generate, run.seed, ports, calm, deadline) as clients:
            _await_first_answers(path)
            storm.set()
            if run.faults:
                nemesis.inject(run.faults, _has_had_enough(path, run.seconds))
            else:
                soak.sample_until(time.monotonic() + run.seconds, path, topology)
            calm.set()
            clients.join(patience)
            record("calm", clients_recovered=clients.exitcode == 0)
        _await_deliveries(path, nemesis, patience)
    return History.read(path)


def _await_first_answers(path):
    def is_warm():
        time.sleep(0.1)
        so_far = History.read(path)
        servers = {each.server for each in so_far.acknowledged("order")}
        return servers == set(fleet.ROLES["web"]) and any(
            each.sink == "subscriber" for each in so_far["delivery"]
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


def _await_deliveries(path, nemesis, seconds):
    """Wait until all that committed has arrived, then record what SQL and the stream hold."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            orders, stored, is_idle = _look(nemesis)
        except (OperationalError, redis.RedisError, RedisUnavailable):
            if time.monotonic() > deadline:
                raise
            connection.close()
        else:
            heard = {(each.sink, each.op) for each in History.read(path)["delivery"]}
            heard |= {(sink, fields["op"]) for sink, entries in stored.items() for fields in entries}
            sinks = (*terms.SQL_SINKS, *terms.LISTENERS)
            is_complete = all((sink, fields["op"]) in heard for fields in orders for sink in sinks)
            if (is_idle and is_complete) or time.monotonic() > deadline:
                break
        time.sleep(0.3)
    nemesis.settle()
    for fields in orders:
        record("commit", **fields)
    for sink, entries in stored.items():
        for fields in entries:
            record("delivery", sink=sink, **fields)
    record("end")


def _look(nemesis):
    nemesis.settle()
    columns = ("op", "account", "version")
    is_idle = not any(queue.depth() for queue in registered_queues() if queue.role == "queues")
    entries = ask(
        nemesis.shard_of(terms.STREAM_TAG).master,
        "XRANGE",
        outbox.stream_key("site.account.updated"),
        "-",
        "+",
    )
    stored = {
        "stream": [as_order(json.loads(fields[fields.index(b"data") + 1])) for _, fields in entries],
        "receipt": list(Receipt.objects.order_by("pk").values(*columns)),
    }
    # Last, so that whatever was delivered above is known to have committed.
    return list(Order.objects.order_by("pk").values(*columns)), stored, is_idle
