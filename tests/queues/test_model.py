"""Seeded runs of every change that a store makes, against a plain model."""

import random
import time
from collections import Counter
from dataclasses import dataclass

import pytest

from django_redisops.core import run
from django_redisops.queues import Queue
from django_redisops.queues.messages import Change, State

pytestmark = pytest.mark.django_db

HOUR = 3600
STEPS = 200


@dataclass
class Entry:
    payload: int
    priority: int
    state: State
    place: tuple[int, int]  # The delay, then the step.
    holds: str | None
    runs_as: str | None
    rescues: int = 0


class Model:
    """Each public method makes one change to the store and to `entries`, and compares the answers."""

    def __init__(self, queue, options, chance):
        self.queue, self.store, self.chance = queue, queue.store_for(None), chance
        self.ordered, self.direction = queue.policy.ordered, -1 if queue.policy.lifo else 1
        hasty = Queue("work", store=queue.policy.store, lease=0.001, register=False, **options)
        self.hasty_store = hasty.store_for(None)
        self.entries, self.claims, self.step = {}, [], 0

    def _holder(self, key):
        return next((id for id, entry in self.entries.items() if key and entry.holds == key), None)

    def _in(self, *states):
        return [id for id, entry in self.entries.items() if entry.state in states]

    def _claimable(self):
        if self.ordered and self._in(State.RUNNING, State.RETRYING):
            return
        ready = [(id, self.entries[id]) for id in self._in(State.READY)]
        ready.sort(key=lambda pair: (-pair[1].priority, *(self.direction * part for part in pair[1].place)))
        for id, entry in ready:
            if self._holder(entry.runs_as) in {None, id}:
                yield id
            elif self.ordered:
                return

    def _claim(self, store):
        limit, expected = self.chance.randint(1, 4), list(self._claimable())
        messages = store.claim(0, limit, self.step)
        assert bool(expected) <= len(messages) <= limit
        assert [message.id for message in messages] == expected[: len(messages)]
        for message in messages:
            entry = self.entries[message.id]
            assert (message.payload, message.rescues) == (entry.payload, entry.rescues)
            entry.state, entry.holds = State.RUNNING, entry.runs_as
        return messages

    def push(self):
        kind, key = self.chance.choice([None, "dedupe", "debounce", "debounce"]), self.chance.choice("ab")
        priority, delay = (0, 0) if self.ordered else self.chance.choices([0, 0, HOUR], k=2)
        keys = {"dedupe": (f"d{key}", f"d{key}"), "debounce": (f"w{key}", f"r{key}")}.get(kind, (None, None))
        id = self.queue.push(self.step, priority=priority, delay=delay, **({kind: key} if kind else {}))
        if (twin := self._holder(keys[0])) is None:
            assert id not in {None, *self.entries}
            state = State.DELAYED if delay else State.READY
            self.entries[id] = Entry(self.step, priority, state, (delay, self.step), *keys)
        elif kind == "dedupe":
            assert id is None
        else:
            assert id == twin
            self.entries[id].payload = self.step

    def claim(self):
        self.claims += [(message, self.step) for message in self._claim(self.store)]

    def crash(self):
        if messages := self._claim(self.hasty_store):
            time.sleep(0.003)
            self.store.survey([0])
            for message in messages:
                self.entries[message.id].state = State.READY
                self.entries[message.id].rescues += 1
            assert self.store.settle(messages, [], self.step) == set()

    def settle(self):
        if not self.claims:
            return
        message, token = self.claims.pop(self.chance.randrange(len(self.claims)))
        state = self.chance.choice([None, None, State.READY, State.RETRYING, State.DEAD])
        outcome = ([message], []) if state is None else ([], [Change(message, state, HOUR * 10**6)])
        time.sleep(0.002)  # SQLite's clock counts milliseconds.
        assert self.store.settle(*outcome, token) == {message.number}
        assert self.store.settle(*outcome, token) == set()
        entry = self.entries[message.id]
        entry.state = state
        if state is None:
            del self.entries[message.id]
        elif state == State.DEAD:
            entry.holds = None
        elif state == State.RETRYING and not self.ordered:
            entry.place = (HOUR, self.step)

    def end_delays(self):
        self.store.survey([0], ignore_delays=True)
        for id in self._in(State.DELAYED, State.RETRYING):
            self.entries[id].state = State.READY

    def cancel(self):
        if self.entries:
            id = self.chance.choice(list(self.entries))
            waiting = self.entries[id].state < State.RUNNING
            assert self.queue.cancel(id) == waiting
            if waiting:
                del self.entries[id]

    def exhume(self):
        if not (dead := self._in(State.DEAD)):
            return
        id = self.chance.choice(dead)
        if self.ordered or self.chance.random() < 0.3:
            assert self.store.dead.discard([self.store.parse_id(id)]) == 1
            del self.entries[id]
            return
        time.sleep(0.002)
        assert self.store.dead.revive([self.store.parse_id(id)]) == 1
        entry = self.entries[id]
        if self._holder(entry.runs_as):
            entry.runs_as = None
        entry.state, entry.place, entry.holds, entry.rescues = State.READY, (0, self.step), entry.runs_as, 0


@pytest.mark.parametrize("options", [{}, {"order": "lifo"}, {"ordered": True}], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_a_store_agrees_with_the_model(declare, options, seed):
    model = Model(declare(**options), options, random.Random(seed))
    weights = {"push": 6, "claim": 4, "settle": 7, "crash": 1, "end_delays": 2, "cancel": 1, "exhume": 1}
    for change in model.chance.choices([*weights], weights.values(), k=STEPS):
        model.step += 1
        getattr(model, change)()
        counts = Counter(entry.state for entry in model.entries.values())
        assert Counter(run(model.store.census()).counts) == counts, (model.step, change)
    living = [entry.payload for entry in model.entries.values() if entry.state != State.DEAD]
    assert sorted(model.queue.pending()) == sorted(living)
