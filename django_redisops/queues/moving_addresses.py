"""The ends of a move: NAME, NAME@PLACE or a PLACE alone. No error quotes one, as it may hold a password."""

import dataclasses
import os
import re
import secrets
import time

from django.db import connections

from django_redisops.core import Command, Script, key_prefix, sql
from django_redisops.core.endpoint import Secret, parse_endpoint
from django_redisops.queues.queue import Queue
from django_redisops.queues.registry import get_queue
from django_redisops.queues.sql_store import MINUTES, SqlStore
from django_redisops.queues.store import Store, Tally

_URL = re.compile(r"[A-Za-z+]+://")
_mark = Script("queues/lua/mark.lua", repeatable=True)


def resolve(address: str, subject: str, default_name: str | None = None) -> Queue:
    """A queue with no handler. A declared one lends its shards and router, wherever the place is."""
    try:
        return get_queue(address).detached()
    except LookupError as error:
        if re.fullmatch(r"[\w.-]*", address) and address.lower() not in {"sql", "redis"}:
            raise LookupError(f"{error} For an undeclared queue, write NAME@sql or NAME@redis.") from None
    name: str | None
    name, at, place = address.partition("@")
    if _URL.match(address) or not at:
        name, place = default_name, address
    store, using, url = _parse_place(Secret(place), subject)
    if not name:
        raise ValueError(f"{subject} needs the name of a queue, as in NAME@sql or NAME@redis://host.")
    try:
        queue = get_queue(name).detached()
    except LookupError:
        queue = Queue(name, register=False)
    queue.policy = dataclasses.replace(queue.policy, store=store)
    queue.using = (using or queue.using) if store == "sql" else None
    return queue.detached(url=url)


def _parse_place(place: str, subject: str) -> tuple[str, str | None, str | None]:
    """The store, the database and the URL."""
    kind, _, detail = place.partition(":")
    if (kind := kind.lower()) == "env" and detail.isidentifier():
        if not (place := Secret(os.environ.get(detail, ""))):
            raise ValueError(f"{subject} names the environment variable {detail}, which is not set.")
    elif kind in {"sql", "redis"} and not detail:
        return kind, None, None
    elif kind == "sql" and detail in connections:
        return kind, detail, None
    elif not _URL.match(place):
        raise ValueError(
            f"{subject} is not a declared queue, nor NAME@ followed by sql, sql:ALIAS (one of"
            f" {', '.join(connections)}), redis, a Redis URL or env:VARIABLE."
        )
    parse_endpoint(place, subject)
    return "redis", None, place


def describe(store: Store) -> str:
    if isinstance(store, SqlStore):
        return f"{store.name}@sql:{store.using}"
    if store.server is None:
        return f"{store.name}@redis"
    options = store.server.endpoint.options
    where = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
    return f"{store.name}@{where}/{options.get('db', 0)}"


def are_the_same(one: Store, other: Store) -> bool:
    """Moved onto itself, a keyed message would be dropped as its own duplicate, and then deleted.

    Two URLs or aliases can name one server, so this leaves a mark on one and looks for it on the other.
    """
    if one.name.lower() != other.name.lower() or one.policy.store != other.policy.store:
        return False
    mark = f"move:{secrets.token_hex(8)}"
    if isinstance(one, SqlStore) and isinstance(other, SqlStore):
        one_row = f"FROM {MINUTES} WHERE queue = %s"
        SqlStore(mark, one.policy, one.using).record(Tally(int(time.time() // 60), 0, 0, 0))
        try:
            return bool(sql.fetch(other.using, f"SELECT 1 {one_row}", [mark]))
        finally:
            sql.execute(one.using, f"DELETE {one_row}", [mark])
    _mark([key := key_prefix() + mark]).perform(one.server)
    return bool(Command("EXISTS", key, repeatable=True).perform(other.server))
