"""Control messages and stored directives, without worker processes."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_redisops.workers import Role, Worker, directives, pauses, roster, send_control
from django_redisops.workers.remote import Remote


class Listener(Role):
    def __init__(self, role):
        self.role, self.heard = role, []

    def on_note(self, data):
        self.heard.append(data)


def remote_for(*roles):
    return Remote(Worker([Listener(role) for role in roles]))


def state(remote):
    return {name: (role["paused"], role["throttle"]) for name, role in remote.worker.describe().items()}


@pytest.mark.parametrize("seed", range(3))
def test_the_newest_directive_that_covers_a_role_counts_even_if_redis_loses_it(raw_redis, seed):
    chance, remotes = random.Random(seed), [remote_for("a"), remote_for("a", "b")]
    model = {(remote, role): [False, None] for remote in remotes for role in remote.worker.lanes}
    for remote in remotes:
        remote._beat()
    for _ in range(60):
        if chance.random() < 0.2:
            raw_redis.delete(roster.key("directives"))
        command, rate = chance.choice([("pause", None), ("resume", None), ("throttle", 0), ("throttle", 7)])
        whom = chance.choice(
            [{}, {"role": chance.choice("ab")}, {"worker": chance.choice(remotes).worker.id}]
        )
        send_control(command, rate, timeout=0.000001, **whom)
        for (remote, role), expected in model.items():
            if whom in ({}, {"role": role}, {"worker": remote.worker.id}):
                expected[command == "throttle"] = (
                    rate or None if command == "throttle" else command == "pause"
                )
        for remote in remotes:
            remote._beat()
            assert state(remote) == {role: tuple(model[remote, role]) for role in remote.worker.lanes}


def test_the_pause_of_one_worker_ends_with_it():
    leaving, staying = remote_for("a"), remote_for("a")
    leaving._beat()
    send_control("pause", worker=leaving.worker.id, timeout=0.001)
    staying._beat()
    leaving.sign_off()
    staying._beat()
    assert pauses() == []


def test_a_worker_that_has_finished_answers_nothing(raw_redis):
    remote, ping = remote_for("a"), VALID | {"command": "ping"}
    remote._obey(json.dumps(ping | {"id": "early"}).encode())
    remote.sign_off()
    remote._obey(json.dumps(ping | {"id": "late"}).encode())
    assert [raw_redis.llen(roster.key(f"replies:{id}")) for id in ("early", "late")] == [1, 0]


@pytest.mark.parametrize(
    ("typed", "rate"), [(" 2.5 ", 2.5), ("50/s", 50), ("30/min", 0.5), ("1800 per Hour", 0.5), ("OFF", 0)]
)
def test_a_throttle_is_read_as_typed(typed, rate):
    send_control("throttle", typed)
    assert [directive.value for directive in directives()] == [rate]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
VALID = {"id": "a1", "command": "exit", "scope": "all", "target": ""}


def test_a_damaged_message_neither_raises_nor_is_obeyed():
    @given(st.binary() | JSON | st.tuples(st.sampled_from(["command", "scope", "target"]), JSON))
    def check(damage):
        if isinstance(damage, tuple):
            damage = VALID | dict([damage])
        remote = remote_for("a")
        remote._obey(damage if isinstance(damage, bytes) else json.dumps(damage).encode())
        assert remote.worker.lanes["a"][0].stopping == (damage == VALID)

    check()


def test_a_message_is_obeyed_once_though_the_subscription_is_being_replaced(monkeypatch):
    remote = remote_for("a")
    (lane,) = remote.worker.lanes["a"]
    old = remote._replace(None)
    opening = type(old).open

    def open_between_two_messages(subscription):
        send_control("note", "before")
        step = opening(subscription)
        step.perform(None)
        send_control("note", "after")
        return step

    with monkeypatch.context() as patch:
        patch.setattr(type(old), "open", open_between_two_messages)
        new = remote._replace(old)
    while message := new.receive(0.05).perform(None):
        remote._obey(message)
    new.close().perform(None)
    lane.paused = True
    lane.run_until_idle()
    assert lane.role.heard == ["before", "after"]
