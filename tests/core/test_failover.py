import asyncio
import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from django_redisops.core import Blocking, Command, get_server
from django_redisops.exceptions import RedisUnavailable
from django_redisops.testing import PrivateRedis
from tests.support import topologies
from tests.support.topologies import ask
from tests.support.waiting import eventually

pytestmark = pytest.mark.brings_redis


def test_a_read_that_redis_unblocks_is_an_outage_like_any_other(own_redis, raw_redis):
    with ThreadPoolExecutor(1) as threads:
        reading = threads.submit(
            Blocking(Command("XREAD", "BLOCK", 30_000, "STREAMS", "s", "$"), 30).perform, None
        )
        eventually(lambda: raw_redis.info("clients")["blocked_clients"])
        with PrivateRedis() as successor:
            raw_redis.execute_command("REPLICAOF", "127.0.0.1", successor.port)
            with pytest.raises(RedisUnavailable, match="replica"):
                reading.result(timeout=20)


def test_open_connections_leave_a_replaced_master_that_is_still_up(configure):
    def watchers():
        return {thread for thread in threading.enumerate() if thread.name == "redisops-sentinel"}

    def fail_over():
        with contextlib.suppress(redis.ResponseError):
            return ask(deployment.sentinel, "SENTINEL", "FAILOVER", "Main")

    earlier = watchers()
    with topologies.sentinel() as deployment, asyncio.Runner() as loop:
        configure(URL=deployment.url)
        old, new = deployment.nodes
        port = Command("CONFIG", "GET", "port")

        def reached():
            return {int(port.perform()[1]), int(loop.run(port.aperform())[1])}

        assert reached() == {old.port}
        # Sentinel can then never demote it, and so never cuts its connections.
        ask(old, "ACL", "SETUSER", "default", "-replicaof", "-slaveof", "-client|kill")
        eventually(fail_over)
        eventually(lambda: reached() == {new.port}, timeout=30)
        assert ask(old, "ROLE")[0] == b"master"
    get_server().close()
    eventually(lambda: gc.collect() >= 0 and watchers() <= earlier)
