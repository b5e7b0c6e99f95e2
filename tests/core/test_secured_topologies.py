"""TLS and the documented users on Sentinel and Cluster, where every connection needs them."""

import asyncio

import pytest
from django.core.cache import cache

from django_redisops.core import Command, key_prefix
from django_redisops.locks import Lock
from django_redisops.testing.private_redis import PrivateRedis, free_port
from tests.support import topologies
from tests.support.topologies import CREDENTIALS, ask

pytestmark = pytest.mark.only_on("tls")


@pytest.fixture
def tls():
    with topologies.certified() as tls:
        yield tls


@pytest.fixture
def use(configure, settings, tls):
    def use(url):
        configure(URL=f"{url}ssl_ca_certs={tls.certificate}")
        settings.CACHES = {"default": {"BACKEND": "django_redisops.cache.RedisCache"}}
        for name in "abcdef":
            with Lock(name):
                assert asyncio.run(Lock(name).aacquire(wait=0.05)) is False
            assert Command("INCRBY", key_prefix() + name, 1).perform() == 1
            assert cache.sadd(name, 1) == 1
        cache.clear()

    return use


def test_a_cluster(tls, use):
    port = None

    def listening():
        nonlocal port
        port = free_port()
        return (*tls.arguments(port), "--tls-cluster", "yes")

    with topologies.cluster(arguments=listening, node_timeout=topologies.PATIENT) as deployment:
        for node in deployment.nodes:
            ask(node, *topologies.documented_acl(), "+command")
        use(f"rediss+cluster://{CREDENTIALS}@127.0.0.1:{port}?")
        assert all(ask(node, "DBSIZE") for node in deployment.nodes)


def test_sentinel(tls, use):
    port, watcher_port = free_port(), free_port()
    watching = (*tls.arguments(watcher_port), "--tls-replication", "yes")
    with PrivateRedis(*tls.arguments(port)) as master, topologies.Sentinel(port, *watching) as watcher:
        ask(master, *topologies.documented_acl())
        ask(watcher, "ACL", "SETUSER", "finder", "on", ">secret", "+sentinel|masters")
        ask(watcher, "ACL", "SETUSER", "default", "off")
        users = "sentinel_username=finder&sentinel_password=secret&"
        use(f"rediss+sentinel://{CREDENTIALS}@127.0.0.1:{watcher_port}/Main/1?{users}")
        assert b"db1:keys=" in ask(master, "INFO", "keyspace")
