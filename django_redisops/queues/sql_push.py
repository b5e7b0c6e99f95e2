"""Inserting messages, in the caller's transaction."""

import itertools
import json
from typing import TYPE_CHECKING, Any

from django.db import IntegrityError, transaction

from django_redisops.core import payloads, sql
from django_redisops.queues.messages import Envelope, State
from django_redisops.queues.sql_rows import TABLE, slots
from django_redisops.queues.store import CHUNK, WAKE_WITHIN_US

if TYPE_CHECKING:
    from django_redisops.queues.sql_store import SqlStore

INTO = f"{TABLE} (state, band, place, due_us, priority, queue, shard, payload, extra, slot, run_slot)"


def push(store: "SqlStore", envelope: Envelope) -> str | None:
    using, values = store.using, _values(store, envelope)
    insert = f"INSERT INTO {INTO} VALUES {_template(store, envelope)} {_on_conflict(using, envelope)}"
    if envelope.dedupe is None:
        number = sql.insert_one(using, insert, values)
    else:
        # ON CONFLICT DO NOTHING would abort a REPEATABLE READ transaction that cannot see the twin.
        try:
            with transaction.atomic(using):
                number = sql.insert_one(using, insert, values)
        except IntegrityError:
            return None
    if envelope.delay_us < WAKE_WITHIN_US:
        store.wake()
    return store.format_id(number, envelope.shard)


def push_many(store: "SqlStore", envelopes: list[Envelope]) -> int:
    accepted = len(envelopes)
    with transaction.atomic(store.using, savepoint=False):
        for _, run in itertools.groupby(envelopes, _kind):
            alike = list(run)
            first, template = alike[0], _template(store, alike[0])
            if first.debounce is not None:
                alike = _newest_of_each_key(alike)
            rows = [_values(store, envelope) for envelope in alike]
            if first.dedupe is None:
                _insert(store.using, template, rows, _on_conflict(store.using, first))
                continue
            for start in range(0, len(rows), CHUNK):
                accepted -= _insert_unless_taken(store.using, template, rows[start : start + CHUNK])
        if any(envelope.delay_us < WAKE_WITHIN_US for envelope in envelopes):
            store.wake()
    return accepted


def _insert(using: str, template: str, rows: list[tuple[Any, ...]], suffix: str = "") -> None:
    if sql.vendor(using) != "postgresql":
        sql.insert_rows(using, INTO, template, rows, suffix)
        return
    # The driver and the planner take far longer over a long VALUES list than over one JSON parameter.
    fields = ("r->>0", "(r->>1)::smallint", "r->>2", "r->>3", "r->>4", "r->>5")[: len(rows[0])]
    select = f"SELECT {template[1:-1] % fields} FROM jsonb_array_elements(%s::jsonb) r"
    for chunk in sql.insert_chunks(rows):
        sql.execute(using, f"INSERT INTO {INTO} {select} {suffix}", [json.dumps(chunk)])


def _kind(envelope: Envelope) -> tuple[int, int, bool, bool]:
    return envelope.delay_us, envelope.priority, envelope.dedupe is None, envelope.debounce is None


def _newest_of_each_key(envelopes: list[Envelope]) -> list[Envelope]:
    """One statement cannot update a row twice."""
    merged: dict[str | None, Envelope] = {}
    for envelope in envelopes:
        first = merged.get(envelope.debounce)
        merged[envelope.debounce] = first._replace(body=envelope.body) if first else envelope
    return list(merged.values())


def _insert_unless_taken(using: str, template: str, rows: list[tuple[Any, ...]]) -> int:
    """Returns how many rows were duplicates."""
    try:
        with transaction.atomic(using):
            _insert(using, template, rows)
    except IntegrityError:
        if len(rows) == 1:
            return 1
        size = max(1, len(rows) // 16)
        return sum(
            _insert_unless_taken(using, template, rows[at : at + size]) for at in range(0, len(rows), size)
        )
    return 0


def _template(store: "SqlStore", envelope: Envelope) -> str:
    due = f"{sql.now_us(store.using)} + {envelope.delay_us}"
    if envelope.delay_us:
        position = f"{State.DELAYED}, 0, {due}"
    else:
        position = f"{State.READY}, {-envelope.priority}, {0 if store.policy.ordered else due}"
    keys = "NULL, NULL" if envelope.dedupe is None and envelope.debounce is None else "%s, %s"
    return f"({position}, {due}, {envelope.priority}, %s, %s, %s, %s, {keys})"


def _values(store: "SqlStore", envelope: Envelope) -> tuple[Any, ...]:
    body, shard, _, _, dedupe, debounce, shard_key = envelope
    keys = {"dedupe": dedupe, "debounce": debounce, "shard_key": shard_key}
    given = {name: key for name, key in keys.items() if key is not None}
    values = (store.name, shard, body, payloads.dumps(given) if given else "")
    return values if dedupe is None and debounce is None else (*values, *slots(store.name, dedupe, debounce))


def _on_conflict(using: str, envelope: Envelope) -> str:
    """The update also locks the waiting twin, so that it cannot start before the pusher commits."""
    if envelope.debounce is None:
        return ""
    if sql.vendor(using) == "mysql":
        return "ON DUPLICATE KEY UPDATE payload = VALUES(payload), id = LAST_INSERT_ID(id)"
    return "ON CONFLICT (slot) DO UPDATE SET payload = excluded.payload"
