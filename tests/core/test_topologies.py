import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.crc import key_slot

from django_redisops.core import Command, Pipeline, arun, key_prefix, run
from django_redisops.core.scanning import delete_matching
from django_redisops.exceptions import RedisUnavailable
from django_redisops.locks import Lock
from tests.support import topologies
from tests.support.topologies import ask
from tests.support.waiting import eventually

pytestmark = pytest.mark.brings_redis


@pytest.fixture(scope="module")
def three_masters():
    with topologies.cluster() as deployment:
        yield deployment


@pytest.fixture(params=["every node", "one node"])
def cluster(request, three_masters, configure):
    configure(URL=three_masters.url if request.param == "every node" else three_masters.nodes[0].url)
    return three_masters


def succeeds(command):
    try:
        return command.perform()
    except RedisUnavailable:
        return None


def test_a_pipeline_is_spread_over_the_nodes_and_answered_in_order(cluster):
    keys = [f"{key_prefix()}{number}" for number in range(60)]
    assert Pipeline([Command("SET", key, key) for key in keys]).perform() == [b"OK"] * 60
    assert asyncio.run(Pipeline([Command("GET", key) for key in keys]).aperform()) == [
        key.encode() for key in keys
    ]
    assert all(ask(node, "DBSIZE") for node in cluster.nodes)
    assert asyncio.run(arun(delete_matching(key_prefix() + "*"))) == 60


def test_a_scan_reaches_every_node_before_any_redirect(three_masters, configure):
    configure(URL=three_masters.nodes[1].url)
    for key in (f"scanned:{number}" for number in range(20)):
        ask(three_masters.owner(key), "SET", key, 1)
    assert run(delete_matching("scanned:*")) == 20


def test_locks_are_handed_on_at_every_node(cluster):
    for name in "abcdef":
        line = f"{key_prefix()}lock:{{{name}}}:waiters"
        with ThreadPoolExecutor(2) as threads:
            with Lock(name):
                waiters = [threads.submit(use, name), threads.submit(asyncio.run, ause(name))]
                eventually(lambda line=line: Command("ZCARD", line).perform() == 2)
            assert len({waiter.result(timeout=4) for waiter in waiters}) == 2


def use(name):
    with Lock(name) as lock:
        return lock.fence


async def ause(name):
    async with Lock(name) as lock:
        return lock.fence


def test_a_key_is_followed_while_its_slot_moves(cluster):
    key = key_prefix() + "moving"
    slot, source = key_slot(key.encode()), cluster.owner(key)
    target = next(node for node in cluster.nodes if node is not source)
    source_id, target_id = ask(source, "CLUSTER", "MYID"), ask(target, "CLUSTER", "MYID")
    assert Command("INCR", key).perform() == 1
    ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    ask(source, "MIGRATE", "127.0.0.1", target.port, key, 0, 5000)
    assert Command("INCR", key).perform() == 2
    for node in (target, *cluster.nodes):
        ask(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
    assert Command("INCR", key).perform() == 3


def test_a_clusters_replica_takes_over(configure):
    with topologies.cluster(replicas=True) as deployment:
        configure(URL=deployment.url)
        doomed, spared = deployment.nodes[:2]
        lost, kept = (
            next(key for key in map(str, range(99)) if deployment.owner(key) is node)
            for node in (doomed, spared)
        )
        assert Command("INCR", lost).perform() == 1
        eventually(lambda: ask(deployment.nodes[3], "DBSIZE") == 1)
        doomed.stop(keep_data=False)
        assert [succeeds(Command("INCR", lost)) for _ in range(5)] == [None] * 5
        assert Command("INCR", kept).perform() == 1
        assert eventually(lambda: succeeds(Command("INCR", lost)), timeout=60) == 2


def test_sentinel_names_the_new_master(configure):
    with topologies.sentinel() as deployment:
        configure(URL=deployment.url)
        master, replica = deployment.nodes
        assert Command("INCR", "n").perform() == 1
        eventually(lambda: ask(replica, "GET", "n") == b"1")
        master.stop(keep_data=False)
        assert eventually(lambda: succeeds(Command("INCR", "n")), timeout=60) == 2
        assert asyncio.run(Command("INCR", "n").aperform()) == 3

        configure(URL=deployment.url.replace("Main", "Mian"))
        with pytest.raises(RedisUnavailable, match="service name"):
            Command("PING").perform()
