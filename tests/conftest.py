import asyncio
import os

import hypothesis
import pytest
import redis
from asgiref.sync import sync_to_async
from django.conf import settings as django_settings
from django.db import connections

from django_redisops import conf
from django_redisops.testing import PrivateRedis
from tests.support.processes import Processes
from tests.support.servers import private_postgres, slot_checking_redis

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# The tests must never reach a server, or take a prefix, from the developer's own environment.
os.environ.pop("REDIS_URL", None)
os.environ.pop("APP_URL", None)


@pytest.fixture(scope="session", autouse=True)
def shared_redis():
    with slot_checking_redis() as server:
        django_settings.REDISOPS["URL"] = server.url
        conf.reset()
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sqlite")
    for alias, database in django_settings.DATABASES.items():
        if "sqlite" in database["ENGINE"]:  # A file, so that child processes can open it.
            database["TEST"]["NAME"] = str(directory / f"{alias}.sqlite3")
    if "postgresql" not in django_settings.DATABASES["default"]["ENGINE"]:
        yield
        return
    with private_postgres("fsync=off") as address:
        django_settings.DATABASES["default"].update(address)
        yield


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup):
    yield
    # Async code under `asyncio.run` queries from a thread that outlives the tests.
    asyncio.run(sync_to_async(connections.close_all)())


@pytest.fixture
def configure(settings):
    """Change keys of REDISOPS for one test."""

    def change(**options):
        settings.REDISOPS = {**settings.REDISOPS, **options}

    return change


@pytest.fixture
def own_redis(configure):
    """A standalone server that this test may stop, freeze, flush or fill."""
    with PrivateRedis() as server:
        configure(URL=server.url, TIMEOUT=1)
        yield server


@pytest.fixture
def raw_redis(request, shared_redis):
    """A plain client for looking at what the test's server holds."""
    server = request.getfixturevalue("own_redis") if "own_redis" in request.fixturenames else shared_redis
    with redis.Redis.from_url(server.url, protocol=2) as client:
        yield client


@pytest.fixture
def processes(tmp_path, shared_redis):
    children = Processes(tmp_path)
    yield children
    children.kill_all()
    with redis.Redis.from_url(shared_redis.url) as client:
        client.flushall()
