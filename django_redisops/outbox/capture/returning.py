"""Learning what a write stored from the write itself, at the cost of no further query."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Self


class Returning:
    """While entered, Django's INSERTs and UPDATEs of a table also return `fields`, unseen by Django.

    The ORM offers RETURNING for neither `update()` nor `ignore_conflicts`, so this is an execute wrapper.
    """

    def __init__(self, connection: Any, model: Any, fields: Sequence[Any]) -> None:
        self.connection = connection
        self.rows: list[Any] = []
        self.last_count = 0  # How many of the rows came from the latest statement.
        self._width = len(fields)
        plans = connection.__dict__.setdefault("redisops_returning", {})  # Converters are per connection.
        if (plan := plans.get((model, self._width))) is None:
            plan = plans[model, self._width] = _plan(connection, model, fields)
        self._concerns, self._columns, self._converters = plan

    def __enter__(self) -> Self:
        # First in the list, so that it sees statements before any wrapper that adds comments to them.
        self.connection.execute_wrappers.insert(0, self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.connection.execute_wrappers.remove(self)

    def __call__(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        if many or not isinstance(sql, str) or not self._concerns(sql):
            return execute(sql, params, many, context)
        shared = " RETURNING " in sql
        result = execute(f"{sql}{', ' if shared else ' RETURNING '}{self._columns}", params, many, context)
        cursor, width = context["cursor"], self._width
        rows = cursor.fetchall()
        if shared:
            theirs = [row[:-width] for row in rows]
            cursor.fetchall = lambda: theirs
            cursor.fetchone = lambda: theirs[0] if theirs else None
            rows = [row[-width:] for row in rows]
        self.last_count = len(rows)
        self.rows += map(self._convert, rows) if self._converters else rows
        return result

    def _convert(self, row: Sequence[Any]) -> tuple[Any, ...]:
        values = list(row)
        for position, converter, column in self._converters:
            values[position] = converter(values[position], column, self.connection)
        return tuple(values)


def keys_written(connection: Any, meta: Any, write: Callable[[], object]) -> list[Any]:
    with Returning(connection, meta.model, meta.pk_fields) as stored:
        write()
    return stored.rows if meta.is_composite_pk else [pk for (pk,) in stored.rows]


def updates_return_rows(connection: Any) -> bool:
    # MariaDB has RETURNING for INSERT alone.
    return connection.vendor in {"postgresql", "sqlite"} and inserts_return_rows(connection)


def inserts_return_rows(connection: Any) -> bool:
    return connection.features.can_return_rows_from_bulk_insert


def _plan(connection: Any, model: Any, fields: Sequence[Any]) -> tuple[Any, str, list[Any]]:
    quote, table = connection.ops.quote_name, model._meta.db_table
    verbs = "INSERT (?:OR )?(?:IGNORE )?INTO" + ("|UPDATE" if updates_return_rows(connection) else "")
    converters = []
    for position, field in enumerate(fields):
        column = field.get_col(table)
        for converter in connection.ops.get_db_converters(column) + column.get_db_converters(connection):
            converters.append((position, converter, column))
    concerns = re.compile(f"(?:{verbs}) {re.escape(quote(table))} ").match
    return concerns, ", ".join(quote(field.column) for field in fields), converters
