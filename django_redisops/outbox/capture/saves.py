"""`save()`: the event is written right after the row, before any `post_save` receiver can save again."""

import functools
from collections.abc import Callable
from typing import Any

from django.db import connections, router
from django.db.transaction import TransactionManagementError

from django_redisops.core.sql import write_transaction
from django_redisops.outbox.capture.querysets import all_rows, locked
from django_redisops.outbox.capture.returning import Returning, inserts_return_rows
from django_redisops.outbox.capture.trackers import CREATED, UPDATED
from django_redisops.outbox.capture.watches import Watch, watches
from django_redisops.outbox.writing import is_muted

_SAVE_BASE_ARGUMENTS = ("raw", "force_insert", "force_update", "using")
_PG_TRANSACTION_FAILED = 3  # libpq's PQTRANS_INERROR.


def wrap_save_base(model: Any) -> Callable[..., None]:
    """Overrides, in the model or in a mixin on either side of it, are called as they would have been."""
    own = vars(model).get("save_base")

    @functools.wraps(model.save_base)
    def in_transaction(self: Any, *args: Any, **kwargs: Any) -> None:
        save_base = own.__get__(self) if own else super(model, self).save_base
        given = dict(zip(_SAVE_BASE_ARGUMENTS, args, strict=False), **kwargs) if args else kwargs
        using = given.get("using") or router.db_for_write(type(self), instance=self)
        connection = connections[using]
        # A nested block would doom the caller's transaction when a `pre_save` receiver merely refuses.
        if connection.in_atomic_block or given.get("raw") or is_muted.get() or not watches(self.__class__):
            save_base(*args, **kwargs)
            return
        with write_transaction(using):
            save_base(*args, **kwargs)
            if _is_spoilt(connection):
                raise TransactionManagementError(
                    f"The save of {self._meta.label} was rolled back: a signal receiver caught a database "
                    "error. A tracked model's receivers run in a transaction, so wrap the statement that "
                    "may fail in transaction.atomic()."
                )

    return in_transaction


def _is_spoilt(connection: Any) -> bool:
    """Whether leaving the atomic block would roll back without a word."""
    return connection.needs_rollback or (
        connection.vendor == "postgresql"
        and connection.connection.info.transaction_status == _PG_TRANSACTION_FAILED
    )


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
        if update_fields and cls is not self._meta.concrete_model:
            # This may skip a parent's table. Locking it only later, to read it, deadlocks with a whole save.
            list(locked(all_rows(cls, using).filter(pk=self._get_pk_val(cls._meta))).values_list("pk"))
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
