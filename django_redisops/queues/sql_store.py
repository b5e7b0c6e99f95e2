"""The SQL store. `models.QueueMessage` explains the columns."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from django_redisops.core import Op, SyncCall, sql
from django_redisops.core.sql_leases import living_members, lock_partition, stay_member
from django_redisops.core.wakeup import wake_on_commit
from django_redisops.queues import sql_push
from django_redisops.queues.messages import Change, Envelope, Message, State
from django_redisops.queues.policy import Policy
from django_redisops.queues.sql_dead import SqlGraveyard
from django_redisops.queues.sql_rows import COLUMNS, TABLE, make_ready, slots, wake_topic
from django_redisops.queues.store import CHUNK, HISTORY_MINUTES, Address, Census, Store, Survey, Tally

MINUTES = "redisops_queue_minute"
TIMED = (State.DELAYED, State.RETRYING, State.RUNNING)
# A debounced follow-up waits while its twin holds the key.
UNBLOCKED = (
    "(run_slot IS NULL OR run_slot = slot"
    f" OR (SELECT twin.id FROM {TABLE} twin WHERE twin.slot = {TABLE}.run_slot) IS NULL)"
)


class SqlStore(Store):
    def __init__(self, name: str, policy: Policy, using: str) -> None:
        self.name = name
        self.policy = policy
        self.using = using
        self.vendor = sql.vendor(using)
        self.now = sql.now_us(using)  # As SQL.
        self.dead = SqlGraveyard(self)
        self._suffix = "" if using == "default" else f"@{using}"

    def format_id(self, number: int, shard: int) -> str:
        return f"{number}{self._suffix}"

    def parse_id(self, message_id: str) -> Address | None:
        found = re.fullmatch(rf"([0-9]{{1,18}}){re.escape(self._suffix)}", message_id)
        return (int(found[1]), 0) if found else None

    def wake(self) -> None:
        wake_on_commit(wake_topic(self.name), self.using)

    def push(self, envelope: Envelope) -> Op[str | None]:
        return (yield SyncCall(sql_push.push, self, envelope))

    def push_many(self, envelopes: list[Envelope]) -> Op[int]:
        return (yield SyncCall(sql_push.push_many, self, envelopes))

    def cancel(self, address: Address) -> Op[bool]:
        delete = f"DELETE FROM {TABLE} WHERE id = %s AND queue = %s AND state < {State.RUNNING}"
        return bool((yield SyncCall(sql.execute, self.using, delete, [address[0], self.name])))

    def census(self) -> Op[Census]:
        return (yield SyncCall(self._census))

    def _census(self) -> Census:
        # A delay that has ended is backlog, whether or not a worker has noticed.
        state = f"CASE WHEN state < {State.RUNNING} AND due_us <= {self.now} THEN 0 ELSE state END"
        query = f"SELECT {state}, COUNT(*), {self.now} - MIN(due_us) FROM {TABLE} WHERE queue = %s GROUP BY 1"
        rows = sql.fetch(self.using, query, [self.name])
        ages = [max(0, age / 1e6) for state, _, age in rows if state == State.READY]
        return Census({State(state): count for state, count, _ in rows}, max(ages, default=None))

    def debounced(self, key: str) -> Op[list[str | bytes]]:
        query = f"SELECT payload FROM {TABLE} WHERE slot IN (%s, %s) ORDER BY id"
        return [row[0] for row in (yield SyncCall(sql.fetch, self.using, query, slots(self.name, None, key)))]

    def bodies(self) -> Iterator[str | bytes]:
        query = f"SELECT id, payload FROM {TABLE} WHERE queue = %s AND state < {State.DEAD} AND id > %s"
        last = 0
        while rows := sql.fetch(self.using, f"{query} ORDER BY id LIMIT {CHUNK}", [self.name, last]):
            last = rows[-1][0]
            yield from (row[1] for row in rows)

    def shards(self) -> list[int]:
        ((highest,),) = sql.fetch(self.using, f"SELECT MAX(shard) FROM {TABLE} WHERE queue = %s", [self.name])
        return list(range(max(self.policy.shards, (highest or 0) + 1)))

    def survey(self, shards: Sequence[int], *, ignore_delays: bool = False) -> Survey:
        numbers = " UNION ALL ".join(f"SELECT {shard} AS n" for shard in shards)
        first = f"(SELECT place FROM {TABLE} WHERE queue = %s AND shard = s.n AND state = {{}}"
        firsts = ", ".join(f"{first.format(state)} ORDER BY band, place LIMIT 1)" for state in (0, *TIMED))
        query = f"SELECT s.n, {self.now}, {firsts} FROM ({numbers}) s"
        ready, waits = [], []
        for shard, now, head, *times in sql.fetch(self.using, query, [self.name] * 4):
            moved = blocked = False
            for state, at in zip(TIMED, times, strict=True):
                if at is None:
                    continue
                early = ignore_delays and state != State.RUNNING
                if at <= now or early:
                    if self._promote(shard, state, max(at, now), early):
                        moved = True
                    elif state == State.RUNNING:
                        at = min(self._vouched().values(), default=at)
                if at > now and not early and self.policy.ordered and state != State.DELAYED:
                    blocked = True
                waits.append((at - now) / 1e6)
            if (moved or head is not None) and not blocked:
                ready.append(shard)
        return Survey(ready, min(waits, default=None))

    def _promote(self, shard: int, state: State, until: int, everything: bool) -> bool:
        where = f"queue = %s AND shard = {shard} AND state = {state} AND band = 0"
        assign = make_ready(self.policy)
        if state == State.RUNNING:
            where += "".join([f" AND claim <> {int(token)}" for token in self._vouched()])
            assign += ", rescues = rescues + 1"
        moved = False
        while rows := sql.claim_rows(
            self.using,
            TABLE,
            where=where if everything else f"{where} AND place <= {until}",
            params=[self.name],
            order="place, id",
            limit=CHUNK,
            assign=assign,
            columns="id",
        ):
            moved = True
            if len(rows) < CHUNK:
                break
        return moved

    def claim(self, shard: int, limit: int, token: int) -> list[Message]:
        where = f"queue = %s AND shard = {shard} AND state = {State.READY}"
        if self.policy.ordered:
            rows = sorted(self._claim_in_order(shard, where, limit, token))
        elif self.policy.lifo:
            rows = sorted(self._claim_newest(where, limit, token), key=lambda row: (-row[-1], -row[0]))
        else:
            rows = self._lease(where, "band, place, id", limit, token)
            rows.sort(key=lambda row: (-row[2], row[-1], row[0]))
        return [Message(self, *row[:-1]) for row in rows]

    def _claim_in_order(self, shard: int, where: str, limit: int, token: int) -> list[Any]:
        busy = f"queue = %s AND shard = {shard} AND state IN ({State.RETRYING}, {State.RUNNING})"
        with lock_partition(self.using, f"queue:{self.name}", shard, self.policy.lease) as locked:
            if not locked or sql.fetch(
                self.using, f"SELECT 1 FROM {TABLE} WHERE {busy} LIMIT 1", [self.name]
            ):
                return []
            # Nothing may overtake a row that a pusher has locked, or a follow-up that waits for its twin.
            firsts = f"SELECT id FROM {TABLE} WHERE {where} ORDER BY band, place, id LIMIT {limit}"
            line = [row[0] for row in sql.fetch(self.using, firsts, [self.name])]
            in_line = f"{sql.among(self.using, 'id', line)} AND {where} AND {UNBLOCKED}"
            lock = f"SELECT id FROM {TABLE} WHERE {in_line} {sql.for_update(self.using, skip_locked=True)}"
            free = {row[0] for row in sql.fetch(self.using, lock, [self.name])}
            if not (line := list(itertools.takewhile(free.__contains__, line))):
                return []
            return self._lease(f"{sql.among(self.using, 'id', line)} AND {where}", "id", limit, token)

    def _claim_newest(self, where: str, limit: int, token: int) -> list[Any]:
        # The index cannot be read forwards by priority and backwards by time at once.
        lowest, above = f"SELECT MIN(band) FROM {TABLE} WHERE {where}", ""
        while (band := sql.fetch(self.using, lowest + above, [self.name])[0][0]) is not None:
            if rows := self._lease(f"{where} AND band = {band}", "place DESC, id DESC", limit, token):
                return rows
            above = f" AND band > {band}"
        return []

    def _lease(self, where: str, order: str, limit: int, token: int) -> list[Any]:
        return sql.claim_rows(
            self.using,
            TABLE,
            where=f"{where} AND {UNBLOCKED}",
            params=[self.name],
            order=order,
            limit=limit,
            assign=f"state = {State.RUNNING}, band = 0, place = {self._expiry()},"
            f" claim = {token}, slot = run_slot",
            columns=f"{COLUMNS}, due_us",
        )

    def _expiry(self) -> str:
        return f"{self.now} + {int(self.policy.lease * 1e6)}"

    def _held(self, messages: Sequence[Message], token: int) -> str:
        return f"{sql.among(self.using, 'id', [message.number for message in messages])} AND claim = {token}"

    def renew(self, messages: Sequence[Message], token: int) -> None:
        # Skipping locked rows, it cannot deadlock with their acknowledgement.
        held, assign = self._held(messages, token), f"place = {self._expiry()}"
        sql.claim_rows(
            self.using,
            TABLE,
            where=held,
            params=[],
            order="id",
            limit=len(messages),
            assign=assign,
            columns="id",
        )

    def vouch_for(self, token: int) -> None:
        """Renew without touching the rows: a handler's REPEATABLE READ transaction could not delete them."""
        stay_member(self.using, f"claims:{self.name}", str(token), self.policy.lease)

    def _vouched(self) -> dict[str, int]:
        return living_members(self.using, f"claims:{self.name}")

    def settle(self, done: Sequence[Message], changes: Sequence[Change], token: int) -> set[int]:
        if not changes and self.vendor != "mysql":
            delete = f"DELETE FROM {TABLE} WHERE {self._held(done, token)} RETURNING id"
            return {row[0] for row in sql.fetch(self.using, delete)}
        alike: dict[tuple[Any, ...], list[Message]] = {}
        for message, *move in changes:
            counters = (message.failures, message.rescues, message.crashes, message.extra)
            alike.setdefault((*move, *counters), []).append(message)
        with sql.write_transaction(self.using, stall_seconds=self.policy.lease):
            everything = self._held([*done, *(change.message for change in changes)], token)
            held = sql.fetch(
                self.using, f"SELECT id FROM {TABLE} WHERE {everything} {sql.for_update(self.using)}"
            )
            if done:
                sql.execute(self.using, f"DELETE FROM {TABLE} WHERE {self._held(done, token)}")
            for (state, delay_us, group, *stored), messages in alike.items():
                assign = self._move(state, delay_us, group)
                assign += ", failures = %s, rescues = %s, crashes = %s, extra = %s"
                sql.execute(
                    self.using, f"UPDATE {TABLE} SET {assign} WHERE {self._held(messages, token)}", stored
                )
            if any(change.state == State.READY for change in changes):
                self.wake()
        return {row[0] for row in held}

    def _move(self, state: State, delay_us: int, group: int) -> str:
        at = f"{self.now} + {delay_us}"
        if state == State.READY:
            return make_ready(self.policy)
        if state == State.RUNNING:
            return f"place = {self._expiry()}"
        key = ", slot = NULL" if state == State.DEAD else ""
        return f"state = {state}, band = {group}, place = {at}, due_us = {at}, claim = 0{key}"

    def record(self, tally: Tally) -> None:
        add = f"UPDATE {MINUTES} SET done = done + %s, failed = failed + %s, busy_us = busy_us + %s"
        add += " WHERE queue = %s AND minute = %s"
        params = [*tally[1:], self.name, tally.minute]
        if not sql.execute(self.using, add, params):
            into, row = f"{MINUTES} (queue, minute, done, failed, busy_us)", (self.name, tally.minute)
            sql.insert_rows(self.using, into, "(%s, %s, 0, 0, 0)", [row], sql.skip_duplicates(self.using))
            sql.execute(
                self.using, f"DELETE FROM {MINUTES} WHERE minute < %s", [tally.minute - HISTORY_MINUTES]
            )
            sql.execute(self.using, add, params)

    def tallies(self, since_minute: int) -> list[Tally]:
        query = f"SELECT minute, done, failed, busy_us FROM {MINUTES} WHERE queue = %s AND minute >= %s"
        return [Tally(*row) for row in sql.fetch(self.using, query, [self.name, since_minute])]


def stored_names(using: str) -> list[str]:
    """The queues that have rows, found by hopping through the index."""
    names = [""]
    while name := sql.fetch(using, f"SELECT MIN(queue) FROM {TABLE} WHERE queue > %s", names[-1:])[0][0]:
        names.append(name)
    return names[1:]
