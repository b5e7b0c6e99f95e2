"""`save()`: the event is written right after the row, before any `post_save` receiver can save again."""

import functools
from collections.abc import Callable
from typing import Any

from django.db import connections, router

from django_redisops.core.sql import write_transaction
from django_redisops.outbox.capture.returning import Returning, inserts_return_rows
from django_redisops.outbox.capture.trackers import CREATED, UPDATED, Watch, watches
from django_redisops.outbox.writing import is_muted


def wrap_save_base(save_base: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(save_base)
    def in_transaction(
        self: Any,
        raw: bool = False,
        force_insert: Any = False,
        force_update: bool = False,
        using: str | None = None,
        update_fields: Any = None,
    ) -> None:
        using = using or router.db_for_write(type(self), instance=self)
        arguments = (self, raw, force_insert, force_update, using, update_fields)
        # A nested block would doom the caller's transaction when a `pre_save` receiver merely refuses.
        if connections[using].in_atomic_block or raw or is_muted.get() or not watches(self.__class__):
            return save_base(*arguments)
        with write_transaction(using):
            return save_base(*arguments)

    return in_transaction


def wrap_save_table(save_table: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(save_table)
    def with_events(
        self: Any,
        raw: bool = False,
        cls: Any = None,
        force_insert: bool = False,
        force_update: bool = False,
        using: Any = None,
        update_fields: Any = None,
    ) -> bool:
        arguments = (self, raw, cls, force_insert, force_update, using, update_fields)
        if raw or is_muted.get() or not (watching := watches(self.__class__)):
            return save_table(*arguments)
        connection, tracker = connections[using], watching[0].tracker
        is_plain = tracker.model is cls is self._meta.concrete_model and not watching[-1].is_link
        if not (is_plain and tracker.fits_returning and inserts_return_rows(connection)):
            return _save_and_read(self, cls, using, watching, lambda: save_table(*arguments))
        with Returning(connection, cls, tracker.columns) as stored:
            updated = save_table(*arguments)
        action = UPDATED if updated else CREATED
        if stored.last_count == 1 and (not updated or connection.vendor != "mysql"):
            tracker.write(using, action, stored.rows[-1:])
        else:
            tracker.announce(using, action, [self.pk])
        for child in watching[1:] if updated else ():
            child.announce(using, UPDATED, [self.pk])
        return updated

    return with_events


def _save_and_read(
    instance: Any, table: Any, using: str, watching: tuple[Watch, ...], save: Callable[[], bool]
) -> bool:
    """Django saves a child model one table at a time, its own last."""
    if table is not instance._meta.concrete_model:
        updated = instance._state.__dict__.setdefault("redisops_updated", {})[table] = save()
        return updated
    former: dict[Watch, list[Any]] = {watch: [] for watch in watching}
    for watch in watching:
        if watch.is_link:
            if instance.pk is not None:  # The save may move the link to another owner.
                former[watch] += watch.values_of(table, using, [instance.pk])
            watch.lock(using, {*former[watch], getattr(instance, watch.column)})
    updated = save()
    by_table = instance._state.__dict__.pop("redisops_updated", {})
    for watch in watching:
        action = UPDATED if by_table.get(watch.tracker.model, updated) else CREATED
        watch.announce(using, action, [*former[watch], getattr(instance, watch.column)])
    return updated
