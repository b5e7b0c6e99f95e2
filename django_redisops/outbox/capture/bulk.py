"""`update()`, `bulk_update()` and `bulk_create()`, which send no signals."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from django.db import NotSupportedError, connections, models

from django_redisops.core.sql import write_transaction
from django_redisops.outbox.capture.inserts import insert_rows
from django_redisops.outbox.capture.returning import Returning, updates_return_rows
from django_redisops.outbox.capture.trackers import (
    CREATED,
    UPDATED,
    all_rows,
    announce,
    chunks,
    locked,
    watches,
)
from django_redisops.outbox.writing import is_muted

M = TypeVar("M", bound=models.Model)

ROWS_PER_UPDATE = 10_000


class TrackedQuerySet(models.QuerySet[M]):
    """Bulk writes also write the events of tracked models. `bulk_update` does so through `update`."""

    def update(self, **kwargs: Any) -> int:
        query = self.query
        is_refused = query.is_sliced or query.combinator or query.distinct_fields  # Django says why.
        if is_muted.get() or is_refused or not kwargs or not watches(self.model):
            return super().update(**kwargs)
        self._for_write = True
        fields = [self.model._meta.get_field(name) for name in kwargs]
        if any(field.primary_key or field in self.model._meta.pk_fields for field in fields):  # type: ignore[union-attr]
            raise NotSupportedError(
                f"update() cannot change the primary key of {self.model._meta.label}, which identifies its "
                "events. Create a new row and delete the old one, or use outbox.muted()."
            )
        rows, using = self.using(self.db), self.db
        rows.query.select_for_update = False  # It means nothing to an UPDATE, and would to the reads below.
        with write_transaction(using):
            former = {watch: watch.values_in(rows) for watch in watches(self.model) if watch.is_link}
            for watch, owners in former.items():
                watch.lock(using, owners)
            pks = update_rows(rows, lambda some: super().update(**kwargs))
            for watch in watches(self.model):
                values = watch.values_of(self.model, using, pks)
                watch.announce(using, UPDATED, list({*values, *former[watch]}) if watch.is_link else values)
        self._result_cache = None
        return len(pks)

    update.alters_data = True  # type: ignore[attr-defined]

    def bulk_create(
        self,
        objs: Iterable[M],
        batch_size: int | None = None,
        ignore_conflicts: bool = False,
        update_conflicts: bool = False,
        update_fields: Collection[str] | None = None,
        unique_fields: Collection[str] | None = None,
    ) -> list[M]:
        options: dict[str, Any] = {
            "batch_size": batch_size,
            "ignore_conflicts": ignore_conflicts,
            "update_conflicts": update_conflicts,
            "update_fields": update_fields,
            "unique_fields": unique_fields,
        }
        if is_muted.get() or not watches(self.model) or not (objs := list(objs)):
            return super().bulk_create(objs, **options)
        self._for_write = True
        using = self.db
        insert = functools.partial(super(TrackedQuerySet, self.using(using)).bulk_create, objs, **options)
        with write_transaction(using):
            for watch in watches(self.model):
                if watch.is_link:
                    watch.lock(using, {getattr(obj, watch.column) for obj in objs})
            created, updated = insert_rows(self.model, using, objs, insert)
            announce(self.model, using, CREATED, created)
            announce(self.model, using, UPDATED, updated)
        return objs

    bulk_create.alters_data = True  # type: ignore[attr-defined]


def update_rows(rows: "models.QuerySet[Any]", update: Callable[[Any], object]) -> Sequence[Any]:
    """Apply `update` to the queryset, and return the primary keys of exactly the rows it changed."""
    meta, connection = rows.model._meta.concrete_model._meta, connections[rows.db]
    if updates_return_rows(connection) and not meta.parents:
        with Returning(connection, meta.model, meta.pk_fields) as changed:
            update(rows)
        return changed.rows if meta.is_composite_pk else [pk for (pk,) in changed.rows]
    pks = lock_matching(rows)
    for chunk in chunks(pks, ROWS_PER_UPDATE):
        update(_with_only(rows, chunk))
    return pks


def _with_only(rows: "models.QuerySet[Any]", pks: Sequence[Any]) -> "models.QuerySet[Any]":
    """Without the filters, which an earlier chunk's write may have made false. The annotations stay."""
    some = rows.all()
    some.query.clear_where()
    return some.filter(pk__in=pks)


def lock_matching(rows: "models.QuerySet[Any]") -> list[Any]:
    """Lock the rows that match, and return their primary keys."""

    def lock(table: Any, column: str) -> list[Any]:
        # Through a subquery, since FOR UPDATE refuses DISTINCT, aggregates and outer joins.
        candidates = all_rows(table, rows.db).filter(pk__in=rows.order_by().values(column))
        return list(locked(candidates).values_list("pk", flat=True))

    for parent in reversed(rows.model._meta.concrete_model._meta.all_parents):
        lock(parent, parent._meta.pk.attname)
    # A row may have stopped matching while its lock was awaited.
    still = (rows.filter(pk__in=chunk).order_by("pk") for chunk in chunks(lock(rows.model, "pk")))
    return [pk for some in still for pk in dict.fromkeys(some.values_list("pk", flat=True))]
