"""Event loops borrow the process's links, and connect in a thread."""

import asyncio
import os
import socket
import threading
import time

import pytest
import uvloop

from django_redisops.core import Blocking, Command, Subscription, get_server
from django_redisops.core.pools import SHORT_LOOP_CALLS
from django_redisops.exceptions import RedisUnavailable
from tests.support import topologies
from tests.support.waiting import eventually


class SlowResolver:
    def __init__(self):
        self.answer = threading.Event()
        self.askers = []
        self._resolve = socket.getaddrinfo

    def __call__(self, *args, **kwargs):
        self.askers.append(threading.current_thread())
        self.answer.wait(5)
        return self._resolve(*args, **kwargs)

    def finish(self):
        self.answer.set()
        for thread in list(self.askers):
            thread.join()


@pytest.fixture
def resolver(own_redis, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", slow := SlowResolver())
    yield slow
    slow.finish()


async def give_up_on_a_call():
    call = asyncio.create_task(Command("PING").aperform())
    await asyncio.wait([call], timeout=0.005)
    call.cancel()
    await asyncio.wait([call])


def test_the_timeout_covers_a_stalled_resolver(resolver, configure):
    configure(TIMEOUT=0.1)
    with pytest.raises(RedisUnavailable, match="timed out"):
        asyncio.run(Command("PING").aperform())


def test_callers_cancelled_while_connecting_stay_within_the_bound(resolver, configure):
    configure(MAX_CONNECTIONS=2, TIMEOUT=10)

    async def main():
        for _ in range(5):
            await asyncio.gather(give_up_on_a_call(), give_up_on_a_call())
        resolver.answer.set()
        assert await Command("PING").aperform() == b"PONG"

    asyncio.run(main())
    assert len(resolver.askers) <= 2


def test_a_loop_blocked_while_connecting_is_not_taken_for_a_slow_server(resolver, configure):
    configure(TIMEOUT=0.3)

    def block():
        eventually(lambda: resolver.askers)
        resolver.finish()
        time.sleep(0.35)

    async def main():
        asyncio.get_running_loop().call_soon(block)
        return await Command("PING").aperform()

    assert asyncio.run(main()) == b"PONG"


def test_a_loop_can_connect_after_the_main_thread_has_ended(processes):
    child = processes.python(
        "import asyncio, threading\n"
        "from django_redisops.core import Command\n"
        "def late():\n"
        "    threading.main_thread().join()\n"
        "    print(asyncio.run(Command('PING').aperform()))\n"
        "threading.Thread(target=late).start()"
    )
    child.finish()
    assert "PONG" in child.output


def test_a_link_used_while_the_loop_shuts_down_is_handed_back(own_redis):
    async def stream():
        try:
            yield
        finally:
            await Command("PING").aperform()
            await Command("PING").aperform()

    async def main():
        for _ in range(SHORT_LOOP_CALLS + 1):
            await Command("PING").aperform()
        await anext(unfinished)

    unfinished = stream()
    asyncio.run(main())
    assert len(get_server().pool.idle) == 1


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
def test_a_large_value_over_tls_does_not_wait_a_turn_of_the_loop_for_each_record(configure, run_loop):
    value = os.urandom(4_000_000)

    async def main():
        await Command("PING").aperform()
        call = asyncio.create_task(Command("PING", value).aperform())
        while not call.done():
            time.sleep(0.02)  # noqa: ASYNC251 - Other requests' work.
            await asyncio.sleep(0)
        assert call.result() == value

    with topologies.secured() as deployment:
        configure(URL=deployment.url, TIMEOUT=4)
        run_loop(main())


def test_a_subscription_that_redis_ended_leaves_no_reply_for_the_next_caller(configure):
    async def main(node):
        for _ in range(SHORT_LOOP_CALLS + 1):
            await Blocking(Command("PING"), 1).aperform()
        subscription = Subscription("channel", sharded=True)
        await subscription.open().aperform(None)
        slot = topologies.ask(node, "CLUSTER", "KEYSLOT", "channel")
        with topologies.client_of(node) as client:  # Redis unsubscribes a moved slot's listeners.
            moves = client.pipeline(transaction=False)
            moves.execute_command("CLUSTER", "DELSLOTS", slot).execute_command("CLUSTER", "ADDSLOTS", slot)
            moves.execute()
        await subscription.close().aperform(None)
        assert await Blocking(Command("PING", "mine"), 1).aperform() == b"mine"

    with topologies.one_node_cluster() as deployment:
        configure(URL=deployment.url)
        asyncio.run(main(deployment.nodes[0]))
