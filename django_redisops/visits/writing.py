"""Writing a batch of visits in one statement."""

import logging
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connections, router
from django.utils import timezone

from django_redisops.core import sql
from django_redisops.visits.conf import options, user_model

logger = logging.getLogger("django_redisops.visits")

MAX_ROWS = 400  # Where a batch is spelt out as rows: SQLite joins at most 500 SELECTs.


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
            latest[key] = max(at, latest.get(key, 0))
    return latest


def write_visits(visits: list[Any]) -> None:
    """A time never moves backwards, and a user who has been deleted is skipped."""
    from django_redisops.models import LastVisit

    field = options.VISIT_FIELD or LastVisit._meta.get_field("at")
    using = router.db_for_write(field.model)
    rows = list(latest_by_user(visits).items())
    step = len(rows) + 1 if sql.vendor(using) == "postgresql" else MAX_ROWS
    for start in range(0, len(rows), step):
        table, params = _as_table(using, field, rows[start : start + step])
        statement = _update if options.VISIT_FIELD else _upsert
        sql.execute(using, statement(using, field, table), params)


def _as_table(using: str, field: Any, rows: list[tuple[Any, float]]) -> tuple[str, list[Any]]:
    """SQL for the table `visit (who, seen)`, and its parameters."""
    connection, pk = connections[using], field.model._meta.pk
    keys = [pk.get_db_prep_value(key, connection, prepared=True) for key, _ in rows]
    if connection.vendor == "postgresql":
        arrays = f"UNNEST(%s::{pk.cast_db_type(connection)}[], %s::float8[]) AS given (who, seen)"
        return f"(SELECT who, TO_TIMESTAMP(seen) AS seen FROM {arrays}) visit", [
            keys,
            [float(at) for _, at in rows],
        ]
    times = [field.get_db_prep_value(as_datetime(at), connection) for _, at in rows]
    selects = " UNION ALL ".join(["SELECT %s AS who, %s AS seen"] * len(rows))
    return f"({selects}) visit", [value for row in zip(keys, times, strict=True) for value in row]


def _names(using: str, field: Any) -> tuple[str, str, str]:
    quote, meta = connections[using].ops.quote_name, field.model._meta
    return quote(meta.db_table), quote(meta.pk.column), quote(field.column)


def _update(using: str, field: Any, visit: str) -> str:
    table, pk, at = _names(using, field)
    newer = f"{table}.{pk} = visit.who AND ({table}.{at} IS NULL OR {table}.{at} < visit.seen)"
    if sql.vendor(using) == "mysql":
        return f"UPDATE {table}, {visit} SET {table}.{at} = visit.seen WHERE {newer}"
    return f"UPDATE {table} SET {at} = visit.seen FROM {visit} WHERE {newer}"


def _upsert(using: str, field: Any, visit: str) -> str:
    table, pk, at = _names(using, field)
    users, user_pk, _ = _names(using, user_model()._meta.pk)
    insert = (
        f"INSERT INTO {table} ({pk}, {at}) SELECT visit.who, visit.seen FROM {visit}, {users} "
        f"WHERE {users}.{user_pk} = visit.who"
    )
    if sql.vendor(using) == "mysql":
        later = f"IF(visit.seen > {table}.{at}, visit.seen, {table}.{at})"
        return f"{insert} ON DUPLICATE KEY UPDATE {table}.{at} = {later}"
    return (
        f"{insert} ON CONFLICT ({pk}) DO UPDATE SET {at} = EXCLUDED.{at} WHERE {table}.{at} < EXCLUDED.{at}"
    )
