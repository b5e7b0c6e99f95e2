import asyncio
import gc
import os
import time

import pytest
import redis
import uvloop
from asgiref.sync import async_to_sync

from django_redisops import signals
from django_redisops.core import Blocking, Command, Pipeline, Subscription, arun, get_server, key_prefix, run
from django_redisops.core.breaker import Breaker
from django_redisops.exceptions import RedisOutage, RedisUnavailable
from django_redisops.locks import Lock
from django_redisops.testing import PrivateRedis
from tests.support.proxy import LossyProxy
from tests.support.waiting import eventually, in_parallel, wait_for_recovery


@pytest.fixture(params=["sync", "async"])
def perform(request):
    if request.param == "sync":
        yield lambda step: step.perform(None)
        return
    with asyncio.Runner() as runner:
        yield lambda step: runner.run(step.aperform(None))


def test_a_pipeline_returns_each_error_in_its_place(perform):
    key = key_prefix() + "word"
    replies = perform(Pipeline([Command("SET", key, "é"), Command("INCRBY", key, 1), Command("GET", key)]))
    assert replies[0] == b"OK"
    assert isinstance(replies[1], redis.ResponseError)
    assert replies[2] == "é".encode()


def test_an_error_is_raised_inside_the_operation():
    def operation():
        try:
            yield Command("NO-SUCH-COMMAND")
        except redis.ResponseError:
            return (yield Command("PING", "handled"))

    assert run(operation()) == asyncio.run(arun(operation())) == b"handled"


def test_scripts_survive_a_flushed_script_cache(own_redis, raw_redis):
    assert Lock("first").acquire()
    raw_redis.script_flush()
    assert Lock("second").acquire()
    raw_redis.script_flush()
    assert asyncio.run(Lock("third").aacquire())


def test_the_first_command_after_a_restart_works(own_redis, perform):
    assert perform(Command("INCR", "n")) == 1
    with own_redis.stopped():
        pass
    perform(Pipeline([]))  # Lets an event loop see the closed connection, as a running server's would.
    assert perform(Command("INCR", "n")) == 2


def test_a_command_is_not_sent_again_after_a_timeout(own_redis, raw_redis, configure, perform):
    configure(URL=own_redis.url + "?retry_on_timeout=true&protocol=3&decode_responses=true", TIMEOUT=0.3)
    assert perform(Command("INCR", "n")) == 1
    with own_redis.frozen(), pytest.raises(RedisUnavailable, match="timed out"):
        perform(Command("INCR", "n", repeatable=True))
    eventually(lambda: raw_redis.get("n") != b"1")
    assert perform(Command("GET", "n")) == b"2"


@pytest.mark.parametrize(("repeatable", "runs"), [(False, b"1"), (True, b"2")])
def test_only_a_repeatable_command_is_sent_again_after_a_lost_reply(
    own_redis, raw_redis, configure, perform, repeatable, runs
):
    with LossyProxy(own_redis.port) as proxy:
        configure(URL=proxy.url)
        perform(Command("PING"))
        proxy.drop_next_reply()
        if repeatable:
            perform(Command("INCR", "n", repeatable=True))
        else:
            with pytest.raises(RedisUnavailable):
                perform(Command("INCR", "n"))
    assert raw_redis.get("n") == runs


def test_the_breaker_answers_at_once_then_recovers_by_itself(own_redis, configure, perform, caplog):
    configure(TIMEOUT=0.2)
    heard = []

    def listen(signal, **kwargs):
        heard.append(signal)

    signals.outage_started.connect(listen)
    signals.outage_ended.connect(listen)
    errors = []
    with own_redis.frozen():
        for _ in range(100):
            with pytest.raises(RedisUnavailable) as caught:
                perform(Command("PING"))
            errors.append(caught.type)
    assert errors == [RedisUnavailable] * 3 + [RedisOutage] * 97
    eventually(lambda: heard == [signals.outage_started, signals.outage_ended])
    assert perform(Command("PING")) == b"PONG"
    assert "outage started" in caplog.text
    assert "outage ended" in caplog.text


def test_repairs_run_before_the_breaker_closes(own_redis):
    with own_redis.stopped():
        for _ in range(3):
            with pytest.raises(RedisUnavailable, match="refused"):
                Command("PING").perform()
        get_server().breaker.repair_later("name", Command("SET", "repaired", 1).perform)
    wait_for_recovery()
    assert Command("GET", "repaired").perform() == b"1"


def test_a_wrong_password_is_named_and_not_shown(configure, perform, caplog):
    with PrivateRedis("--requirepass", "right") as server:
        configure(URL=server.url.replace("//", "//:hunter2@"))
        for _ in range(4):
            with pytest.raises(RedisUnavailable, match="password is wrong") as caught:
                perform(Command("PING"))
        assert "hunter2" not in str(caught.value) + caplog.text
        assert str(server.port) not in str(caught.value) + caplog.text
        configure(URL=server.url.replace("//", "//:right@"))
        assert perform(Command("PING")) == b"PONG"


def test_a_database_number_out_of_range_is_named(own_redis, configure, perform):
    configure(URL=own_redis.url.removesuffix("0") + "99")
    with pytest.raises(RedisUnavailable, match="out of range"):
        perform(Command("PING"))


def test_full_memory_is_unavailable_but_no_outage(own_redis, raw_redis, perform):
    raw_redis.config_set("maxmemory", 1)
    for _ in range(5):
        with pytest.raises(RedisUnavailable, match="out of memory"):
            perform(Command("SET", "k", "v"))
    assert perform(Command("GET", "k")) is None


def test_a_blocking_read_may_outlast_the_timeout(own_redis, configure, perform):
    configure(TIMEOUT=0.4)
    started = time.monotonic()
    assert perform(Blocking(Command("BLPOP", "nothing", 0.6), 0.6)) is None
    assert time.monotonic() - started >= 0.6


def test_a_subscription_hears_messages_and_leaves_a_clean_connection(own_redis, raw_redis, perform):
    for channel in ("first", "second"):
        subscription = Subscription(channel)
        perform(subscription.open())
        assert perform(subscription.receive(0.01)) is None
        raw_redis.publish(channel, channel)
        raw_redis.publish(channel, "left unread")
        assert perform(subscription.receive(5)) == channel.encode()
        perform(subscription.close())
    assert raw_redis.pubsub_channels() == []


def test_callers_share_a_bounded_pool(own_redis, raw_redis, configure):
    configure(MAX_CONNECTIONS="3", TIMEOUT=10)

    async def burst():
        await asyncio.gather(*(Command("INCR", "n").aperform() for _ in range(200)))

    before = raw_redis.info("stats")["total_connections_received"]
    in_parallel(lambda _: [Command("INCR", "n").perform() for _ in range(10)], 20)
    asyncio.run(burst())
    assert raw_redis.get("n") == b"400"
    assert raw_redis.info("stats")["total_connections_received"] - before <= 6


def test_short_lived_event_loops_leave_no_connections(own_redis, raw_redis):
    gc.disable()
    try:
        for _ in range(20):
            async_to_sync(Command("PING").aperform)()
        eventually(lambda: len(raw_redis.client_list()) <= 2)
    finally:
        gc.enable()
    assert len(get_server()._async_pools) <= 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_its_own_connections(own_redis):
    parents = Command("CLIENT", "ID").perform()
    child = os.fork()
    if child == 0:
        try:
            os._exit(int(Command("CLIENT", "ID").perform() == parents))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert Command("CLIENT", "ID").perform() == parents


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_event_loop_alone(own_redis):
    async def main():
        before = await Command("CLIENT", "ID").aperform()
        if (child := os.fork()) == 0:
            gc.collect()
            os._exit(0)
        await asyncio.to_thread(os.waitpid, child, 0)
        assert await Command("CLIENT", "ID").aperform() == before

    asyncio.run(main())


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_blocked_event_loop_is_not_taken_for_a_slow_server(own_redis, configure, new_loop):
    configure(TIMEOUT=0.3)

    async def main():
        await Command("PING").aperform()
        asyncio.get_running_loop().call_soon(time.sleep, 0.5)
        return await Command("PING").aperform()

    with asyncio.Runner(loop_factory=new_loop) as runner:
        assert runner.run(main()) == b"PONG"


def test_the_breaker_outlives_a_probe_that_crashes():
    outcomes = [ZeroDivisionError, None]

    def probe():
        if error := outcomes.pop(0):
            raise error

    breaker = Breaker(probe)
    for _ in range(3):
        breaker.record_failure("down")
    eventually(lambda: breaker.outage is None)
    assert outcomes == []


def test_a_value_larger_than_the_sockets_buffers_travels_whole(own_redis, configure, perform):
    configure(TIMEOUT=20)
    value = os.urandom(30_000_000)
    assert perform(Command("SET", "large", value)) == b"OK"
    assert perform(Command("GET", "large")) == value
    configure(TIMEOUT=0.3)
    perform(Command("PING"))
    with own_redis.frozen(), pytest.raises(RedisUnavailable, match="timed out"):
        perform(Command("SET", "large", value))


def test_short_lived_event_loops_share_one_connection_with_sync_callers(own_redis):
    ask = Command("CLIENT", "ID")
    clients = {async_to_sync(ask.aperform)(), ask.perform(), uvloop.run(ask.aperform()), ask.perform()}
    assert len(clients) == 1


def test_a_connection_that_a_loop_abandoned_in_mid_call_is_not_lent_on(own_redis, raw_redis):
    async def leave_early():
        waiting = asyncio.create_task(Command("BLPOP", "list", 0).aperform())
        while not raw_redis.info("clients")["blocked_clients"] and not waiting.done():
            await asyncio.wait([waiting], timeout=0.01)

    asyncio.run(leave_early())
    eventually(lambda: not raw_redis.info("clients")["blocked_clients"])
    assert Command("ECHO", "mine").perform() == b"mine"


def test_each_call_on_a_connection_has_its_own_timeout(own_redis, configure, perform):
    configure(TIMEOUT=0.3)
    perform(Blocking(Command("PING"), 0.01))
    assert perform(Blocking(Command("BLPOP", "nothing", 0.5), 60)) is None
    started = time.monotonic()
    with own_redis.frozen(), pytest.raises(RedisUnavailable, match="timed out"):
        perform(Blocking(Command("PING"), 0.01))
    assert time.monotonic() - started < 30
