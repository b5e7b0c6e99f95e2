"""Learning what a write stored from the write itself, at the cost of no further query."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Self


class Columns:
    """Some of a table's fields as SQL, and their way back to Python. Get one from `columns_of`."""

    def __init__(self, connection: Any, model: Any, fields: Sequence[Any]) -> None:
        self.connection = connection
        self.width = len(fields)
        self.table = connection.ops.quote_name(model._meta.db_table)
        self.sql = ", ".join(connection.ops.quote_name(field.column) for field in fields)
        verbs = "INSERT (?:OR )?(?:IGNORE )?INTO" + (
            "|UPDATE|DELETE FROM" if updates_return_rows(connection) else ""
        )
        self.are_written_by = re.compile(f"(?:{verbs}) {re.escape(self.table)} ").match
        self._converters = [
            (position, converter, column)
            for position, column in enumerate(field.get_col(model._meta.db_table) for field in fields)
            for converter in connection.ops.get_db_converters(column) + column.get_db_converters(connection)
        ]

    def converted(self, rows: list[Any]) -> list[Any]:
        return list(map(self._convert, rows)) if self._converters else rows

    def _convert(self, row: Sequence[Any]) -> tuple[Any, ...]:
        values = list(row)
        for position, converter, column in self._converters:
            values[position] = converter(values[position], column, self.connection)
        return tuple(values)


def columns_of(connection: Any, model: Any, fields: Sequence[Any]) -> Columns:
    """`fields` are the model's primary key, or all that is tracked of it."""
    known = connection.__dict__.setdefault("redisops_columns", {})  # Converters are per connection.
    if (columns := known.get((model, len(fields)))) is None:
        columns = known[model, len(fields)] = Columns(connection, model, fields)
    return columns


class Returning:
    """While entered, Django's writes to a table also return `fields`, unseen by Django.

    The ORM offers RETURNING for neither `update()` nor `ignore_conflicts`, so this is an execute wrapper.
    """

    def __init__(self, connection: Any, model: Any, fields: Sequence[Any]) -> None:
        self.rows: list[Any] = []
        self.last_count = 0  # How many of the rows came from the latest statement.
        self._columns = columns_of(connection, model, fields)
        self._wrappers = connection.execute_wrappers

    def __enter__(self) -> Self:
        # First in the list, so that it sees statements before any wrapper that adds comments to them.
        self._wrappers.insert(0, self._execute)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._wrappers.remove(self._execute)

    def _execute(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        columns = self._columns
        if many or not isinstance(sql, str) or not columns.are_written_by(sql):
            return execute(sql, params, many, context)
        shared = " RETURNING " in sql
        result = execute(f"{sql}{', ' if shared else ' RETURNING '}{columns.sql}", params, many, context)
        cursor, width = context["cursor"], columns.width
        rows = cursor.fetchall()
        if shared:
            theirs = [row[:-width] for row in rows]
            cursor.fetchall = lambda: theirs
            cursor.fetchone = lambda: theirs[0] if theirs else None
            rows = [row[-width:] for row in rows]
        self.last_count = len(rows)
        self.rows += columns.converted(rows)
        return result


def keys_written(connection: Any, meta: Any, write: Callable[[], object]) -> list[Any]:
    with Returning(connection, meta.model, meta.pk_fields) as stored:
        write()
    return stored.rows if meta.is_composite_pk else [pk for (pk,) in stored.rows]


def updates_return_rows(connection: Any) -> bool:
    # MariaDB has no RETURNING for UPDATE.
    return connection.vendor in {"postgresql", "sqlite"} and inserts_return_rows(connection)


def inserts_return_rows(connection: Any) -> bool:
    return connection.features.can_return_rows_from_bulk_insert
