"""The lock's scripts against a plain model, under any order of calls, deaths and passing time."""

import itertools
import math

import redis
from hypothesis import settings, strategies
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from django_redisops.core.pools import script_sources
from django_redisops.locks.line import RELEASE
from django_redisops.locks.stores import ACQUIRE, EXTEND

# The model's unit of time. Real time never adds up to one, so only `time_passes` ends a lease.
TICK_MS = 1_000_000
RESERVATION = 1
LOCK, WAITERS, FENCE = KEYS = ("{lock}", "{lock}:waiters", "{lock}:fence")
CALLERS = 4

callers = strategies.integers(0, CALLERS - 1)
leases = strategies.integers(2, 5)


def ticks(milliseconds):
    return round(int(milliseconds) / TICK_MS)


class Model:
    def __init__(self):
        self.holder, self.left, self.line = None, 0, []

    def hand_on(self):
        self.holder, self.left = (self.line.pop(0), RESERVATION) if self.line else (None, 0)

    def leave(self, token):
        self.line = [other for other in self.line if other != token]

    def acquire(self, token, lease, waits):
        if self.holder is None:
            self.hand_on()
        if self.holder in (None, token):
            self.holder, self.left = token, lease
        elif not waits:
            self.leave(token)
        elif token not in self.line:
            self.line.append(token)
        return self.holder == token

    def extend(self, token, lease):
        if held := self.holder == token:
            self.left = lease
        return held

    def release(self, token):
        self.leave(token)
        if held := self.holder == token:
            self.hand_on()
        return held

    def advance(self, elapsed):
        self.left = max(0, self.left - elapsed)
        self.holder = self.holder if self.left else None


class LockMachine(RuleBasedStateMachine):
    def __init__(self, client):
        super().__init__()
        self.client, self.model = client, Model()
        client.flushall()
        self.listener = client.connection_pool.make_connection()
        self.names = (f"token{number}".encode() for number in itertools.count())
        self.tokens = [self.new_caller() for _ in range(CALLERS)]
        self.sleeps = {}  # Ticks until each caller looks again, by what Redis last told it.
        self.fence = 0

    def teardown(self):
        self.listener.disconnect()

    def hear(self, *command):
        """Send on the callers' connection, noting the messages that come before its reply."""
        self.listener.send_command(*command)
        while (reply := self.listener.read_response())[0] == b"smessage":
            self.sleeps[reply[1].rpartition(b":")[2]] = ticks(reply[2])

    def new_caller(self):
        token = next(self.names)
        self.hear("SSUBSCRIBE", LOCK.encode() + b":" + token)
        return token

    def call(self, script, keys, *arguments):
        source = script_sources[script.sha]
        assert source.count("RESERVATION_MS = 500") == 1
        source = source.replace("RESERVATION_MS = 500", f"RESERVATION_MS = {RESERVATION * TICK_MS}")
        reply = self.client.eval(source, len(keys), *keys, *arguments)
        self.hear("PING")
        return reply

    @rule(caller=callers, lease=leases)
    def try_once(self, caller, lease):
        self.acquire(self.tokens[caller], lease, waits=False)

    @rule(several=strategies.lists(callers, min_size=1, max_size=CALLERS), lease=leases)
    def wait(self, several, lease):
        for caller in several:
            self.acquire(self.tokens[caller], lease, waits=True)

    def acquire(self, token, lease, waits):
        reply = self.call(ACQUIRE, KEYS, token, lease * TICK_MS, TICK_MS if waits else 0, TICK_MS)
        assert isinstance(reply, bytes) == self.model.acquire(token, lease, waits)
        if isinstance(reply, bytes):
            assert int(reply) > self.fence
            self.fence = int(reply)
        else:
            assert ticks(reply) == self.model.left
            self.sleeps[token] = ticks(reply)

    @rule(caller=callers, lease=leases)
    def extend(self, caller, lease):
        token = self.tokens[caller]
        assert self.call(EXTEND, KEYS[:2], token, lease * TICK_MS) == self.model.extend(token, lease)

    @rule(caller=callers)
    def release(self, caller):
        token, line = self.tokens[caller], list(self.model.line)
        assert self.call(RELEASE, KEYS[:2], token) == self.model.release(token)
        if self.model.holder in line:
            assert self.sleeps[self.model.holder] == 0

    @rule(caller=callers)
    def die(self, caller):
        self.hear("SUNSUBSCRIBE", LOCK.encode() + b":" + self.tokens[caller])
        self.model.leave(self.tokens[caller])
        self.tokens[caller] = self.new_caller()

    @rule(elapsed=strategies.integers(1, 3))
    def time_passes(self, elapsed):
        self.client.pexpire(LOCK, (ticks(self.client.pttl(LOCK)) - elapsed) * TICK_MS)
        self.model.advance(elapsed)
        self.sleeps = {token: max(0, sleep - elapsed) for token, sleep in self.sleeps.items()}

    @invariant()
    def redis_agrees(self):
        look = self.client.pipeline().get(LOCK).pttl(LOCK).zrange(WAITERS, 0, -1).pttl(WAITERS).pttl(FENCE)
        holder, left, line, *lifetimes = look.execute()
        assert (holder, ticks(left)) == (self.model.holder, self.model.left)
        assert [token for token in line if token in self.tokens] == self.model.line
        assert -1 not in (left, *lifetimes)
        if line and line[0] in self.tokens:
            assert self.sleeps[line[0]] <= self.model.left, "The first in line would oversleep."
        self.sleeps |= dict.fromkeys(line[1:], math.inf)  # The lease may change without their being told.


def test_the_scripts_agree_with_the_model(own_redis):
    with redis.Redis.from_url(own_redis.url, protocol=2) as client:
        run_state_machine_as_test(
            lambda: LockMachine(client), settings=settings(max_examples=40, stateful_step_count=40)
        )
