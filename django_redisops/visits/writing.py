"""Writing a batch of visits in one statement."""

import logging
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connections, router
from django.utils import timezone

from django_redisops.core import sql
from django_redisops.visits.conf import options, user_model, visit_field

logger = logging.getLogger("django_redisops.visits")

MAX_ROWS = 400  # Where a batch is spelt out as rows: SQLite joins at most 500 SELECTs.

# The drainer's threads take turns, so that they cannot deadlock or wait for each other in the database.
_writing = threading.Lock()


def as_datetime(unix_time: float) -> datetime:
    if settings.USE_TZ:
        return datetime.fromtimestamp(unix_time, UTC)
    return datetime.fromtimestamp(unix_time, timezone.get_default_timezone()).replace(tzinfo=None)


def latest_by_user(visits: Any) -> dict[Any, float]:
    to_python = user_model()._meta.pk.to_python
    latest: dict[Any, float] = {}
    for user_id, at in visits:
        try:
            key = to_python(user_id)
        except ValidationError:
            logger.warning("A visit is dropped: %r is not a primary key of the user model.", user_id)
        else:
            if key not in latest or at > latest[key]:
                latest[key] = at
    return latest


def write_visits(visits: list[Any]) -> None:
    """A time never moves backwards, and a user who has been deleted is skipped."""
    field = visit_field()
    using = router.db_for_write(field.model)
    statement = _update if options.VISIT_FIELD else _upsert
    for table, params in _as_tables(using, field, latest_by_user(visits)):
        with _writing:
            sql.execute(using, statement(using, field, table), params)


def _as_tables(using: str, field: Any, latest: dict[Any, float]) -> Iterator[tuple[str, list[Any]]]:
    """SQL that selects `who` and `seen`, and its parameters."""
    connection, pk = connections[using], user_model()._meta.pk
    prepare = pk.get_db_prep_value
    if connection.vendor == "postgresql":
        # Told how long an array is, the planner would read the whole table rather than look each user up.
        columns = f"key::{pk.cast_db_type(connection)} AS who, TO_TIMESTAMP(value::float8) AS seen"
        given = {str(prepare(key, connection, True)): at for key, at in latest.items()}
        yield f"SELECT {columns} FROM json_each_text(%s::json)", [msgspec.json.encode(given).decode()]
        return
    rows = [
        (prepare(key, connection, True), field.get_db_prep_value(as_datetime(at), connection))
        for key, at in latest.items()
    ]
    for start in range(0, len(rows), MAX_ROWS):
        chunk = rows[start : start + MAX_ROWS]
        selects = " UNION ALL ".join(["SELECT %s AS who, %s AS seen"] * len(chunk))
        yield selects, [value for row in chunk for value in row]


def _names(using: str, field: Any) -> tuple[str, str, str]:
    quote, meta = connections[using].ops.quote_name, field.model._meta
    return quote(meta.db_table), quote(meta.pk.column), quote(field.column)


def _update(using: str, field: Any, visits: str) -> str:
    table, pk, at = _names(using, field)
    newer = f"{table}.{pk} = visit.who AND ({table}.{at} IS NULL OR {table}.{at} < visit.seen)"
    if sql.vendor(using) == "mysql":
        return f"UPDATE {table}, ({visits}) visit SET {table}.{at} = visit.seen WHERE {newer}"
    return f"UPDATE {table} SET {at} = visit.seen FROM ({visits}) visit WHERE {newer}"


def _upsert(using: str, field: Any, visits: str) -> str:
    table, pk, at = _names(using, field)
    users, user_pk, _ = _names(using, user_model()._meta.pk)
    first = ""
    if sql.vendor(using) == "postgresql":  # Most users have a row, and ON CONFLICT is the slower way to it.
        update = _update(using, field, "TABLE given")
        first = f"WITH given AS ({visits}), updated AS ({update} RETURNING visit.who) "
        visits = "SELECT * FROM given WHERE who NOT IN (TABLE updated)"
    insert = (
        f"{first}INSERT INTO {table} ({pk}, {at}) SELECT visit.who, visit.seen"
        f" FROM ({visits}) visit, {users} WHERE {users}.{user_pk} = visit.who"
    )
    if sql.vendor(using) == "mysql":
        later = f"IF(visit.seen > {table}.{at}, visit.seen, {table}.{at})"
        return f"{insert} ON DUPLICATE KEY UPDATE {table}.{at} = {later}"
    return (
        f"{insert} ON CONFLICT ({pk}) DO UPDATE SET {at} = EXCLUDED.{at} WHERE {table}.{at} < EXCLUDED.{at}"
    )
