"""`make bench` runs the `bench_*.py` files here. A missed target fails its benchmark."""

import contextlib

import pytest
import redis
from django.apps import apps
from django.conf import settings as django_settings
from django.core.management import call_command
from django.db import connection
from django.test import modify_settings

from django_redisops import conf
from django_redisops.queues import registered_queues, unregister
from django_redisops.testing import PrivateRedis
from tests.benchmarks import page, wording
from tests.benchmarks.floors import Raw, sql
from tests.benchmarks.harness import Bench, missed
from tests.benchmarks.outbox_peer import Jaiminho

_rows = {}  # Of each benchmark that ran to its end.


def pytest_addoption(parser):
    parser.addoption("--publish", action="store_true", help="put the figures in docs/benchmarks.md")


@pytest.fixture(scope="module")
def plain_redis(shared_redis):
    """A standalone server, which every peer supports."""
    with PrivateRedis() as server:
        django_settings.REDISOPS["URL"] = server.url
        conf.reset()
        yield server
    django_settings.REDISOPS["URL"] = shared_redis.url


@pytest.fixture
def client(plain_redis):
    with redis.Redis.from_url(plain_redis.url) as client:
        yield client
        client.flushall()


@pytest.fixture
def bench(request, plain_redis, client, settings):
    """Each benchmark finds an empty Redis, and a PostgreSQL with nothing to do in the background."""
    settings.CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": plain_redis.url}}
    if request.node.get_closest_marker("django_db"):
        for statement in ("ALTER SYSTEM SET autovacuum = off", "SELECT pg_reload_conf()", "CHECKPOINT"):
            sql(statement)
    bench, queues = Bench(plain_redis.port), set(registered_queues())
    with bench.loop:
        yield bench
    for queue in set(registered_queues()) - queues:
        unregister(queue.name)


@pytest.fixture
def raw(plain_redis, bench):
    with contextlib.closing(Raw(plain_redis.port)) as raw:
        yield raw


@pytest.fixture
def install():
    """Install a peer's app, with its tables, for one benchmark."""
    with contextlib.ExitStack() as undo:

        def install(app):
            undo.enter_context(modify_settings(INSTALLED_APPS={"append": app}))
            call_command("migrate", app, verbosity=0)
            tables = [model._meta.db_table for model in apps.get_app_config(app).get_models()]
            undo.callback(sql, f"TRUNCATE {', '.join(map(connection.ops.quote_name, tables))} CASCADE")

        yield install


@pytest.fixture
def jaiminho(settings, install, client):
    """Its ordered strategy, the one that writes to the outbox and leaves sending to the relay."""
    settings.JAIMINHO_CONFIG = {"PUBLISH_STRATEGY": "keep-order"}
    install("jaiminho")
    Jaiminho.client = client
    return Jaiminho()


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    result = yield
    if bench := pyfuncitem.funcargs.get("bench"):
        _rows[pyfuncitem] = bench.rows
        if misses := [line for row in bench.rows if missed(row) for line in wording.lines(row)]:
            pytest.fail("\n".join(misses), pytrace=False)
    return result


def pytest_terminal_summary(terminalreporter, config):
    if _rows:
        terminalreporter.section("benchmarks")
    for rows in _rows.values():
        for row in rows:
            terminalreporter.line("\n".join(wording.lines(row)))
    if _rows and config.getoption("--publish", False):
        terminalreporter.line(_publish(next(iter(_rows)).session, terminalreporter.stats))


def _publish(session, outcomes):
    if outcomes.get("deselected") or "::" in "".join(session.config.args) or set(session.items) - set(_rows):
        return "Nothing was published, because not every benchmark of the file ran to its end."
    sections = {}
    for item, rows in _rows.items():
        empty = {"about": item.module.__doc__, "environment": page.environment(), "rows": []}
        sections.setdefault(item.path.stem.removeprefix("bench_"), empty)["rows"] += rows
    page.publish(sections)
    return f"Published {', '.join(sections)}."
