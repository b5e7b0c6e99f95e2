"""Taking out messages that are not yet due.

They are copied and then deleted, never leased: a lease that ended would make them ready before their time.
"""

import hashlib
from collections.abc import Sequence

from django_redisops.core import Script, sql
from django_redisops.queues.messages import Message, State
from django_redisops.queues.redis_shard import read_message
from django_redisops.queues.redis_store import CHUNK_BYTES, RedisStore
from django_redisops.queues.sql_rows import COLUMNS, TABLE
from django_redisops.queues.sql_store import SqlStore
from django_redisops.queues.store import Store

_peek = Script("queues/lua/peek_waiting.lua", repeatable=True)
_remove = Script("queues/lua/remove.lua", repeatable=True)


def peek(store: Store, shard: int, state: State, offset: int, limit: int) -> list[tuple[Message, float]]:
    """Delayed or retrying messages, soonest first, each with the seconds until it is due."""
    if isinstance(store, SqlStore):
        query = (
            f"SELECT {COLUMNS}, place - {store.now} FROM {TABLE}"
            f" WHERE queue = %s AND shard = {shard} AND state = {state}"
            f" ORDER BY band, place, id LIMIT {limit} OFFSET {offset}"
        )
        return [
            (Message(store, *row[:-1]), row[-1] / 1e6) for row in sql.fetch(store.using, query, [store.name])
        ]
    assert isinstance(store, RedisStore)
    keys = store.keys(shard)
    waiting = keys.delayed if state == State.DELAYED else keys.retrying
    rows = _peek([keys.data, waiting], offset, limit, CHUNK_BYTES).perform(store.server)
    return [(read_message(store, shard, int(number), *stored), left / 1e6) for number, *stored, left in rows]


def withdraw(store: Store, messages: Sequence[Message]) -> None:
    """Delete one shard's messages, except those that have started or got a newer payload since `peek`."""
    if isinstance(store, SqlStore):
        bodies = {message.number: message.body for message in messages}
        waiting = f"{sql.among(store.using, 'id', bodies)} AND state < {State.RUNNING}"
        query = f"SELECT id, payload FROM {TABLE} WHERE {waiting} {sql.for_update(store.using)}"
        with sql.write_transaction(store.using, stall_seconds=store.policy.lease):
            same = [number for number, body in sql.fetch(store.using, query) if body == bodies[number]]
            sql.execute(store.using, f"DELETE FROM {TABLE} WHERE {sql.among(store.using, 'id', same)}")
        return
    assert isinstance(store, RedisStore)
    arguments: list[int | str] = []
    for message in messages:
        assert isinstance(message.body, bytes)
        arguments += message.number, hashlib.sha1(message.body, usedforsecurity=False).hexdigest()
    _remove(store.keys(messages[0].shard)[:6], *arguments).perform(store.server)
