"""Rows whose `deleted` event is written, while the deletion that removes them is still under way.

A cascade's `post_delete` receiver often writes to such a row, as a line does to its order's total. An event
for that write would follow the `deleted` one, and bring the row back to life for consumers.
"""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

Doomed = dict[tuple[Any, str], set[Any]]  # By model and database, the primary keys' columns.

_deletions: ContextVar[tuple[Doomed, ...]] = ContextVar("redisops_outbox_deletions", default=())


@contextlib.contextmanager
def deletion() -> Iterator[Doomed]:
    doomed: Doomed = {}
    token = _deletions.set((*_deletions.get(), doomed))
    try:
        yield doomed
    finally:
        _deletions.reset(token)


def living(model: Any, using: str, rows: Sequence[Any], *, are_new: bool) -> Sequence[Any]:
    """Leave out the doomed. Each row starts with its primary key's columns."""
    for doomed in _deletions.get():
        if pks := doomed.get((model, using)):
            width = len(model._meta.pk_fields)
            if are_new:
                pks.difference_update(row[:width] for row in rows)
            else:
                rows = [row for row in rows if row[:width] not in pks]
    return rows
