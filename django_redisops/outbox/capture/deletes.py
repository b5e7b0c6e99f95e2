"""`delete()`, with its cascades, its SET_NULL updates and the many-to-many links it removes.

Django's signals would not do: they come one row at a time, with the instance rather than the stored
row, and not at all for the last two.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db import connections, models

from django_redisops.core.sql import write_transaction
from django_redisops.outbox.capture.doomed import Doomed, deletion
from django_redisops.outbox.capture.querysets import all_rows, among, chunks, lock_matching, update_rows
from django_redisops.outbox.capture.returning import Returning, updates_return_rows
from django_redisops.outbox.capture.trackers import DELETED, UPDATED, Tracker, trackers
from django_redisops.outbox.capture.watches import Watch, watches
from django_redisops.outbox.writing import is_muted


def wrap_collector_delete(delete: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(delete)
    def with_events(collector: Any) -> Any:
        touched = [
            *collector.data,
            *(rows.model for rows in collector.fast_deletes),
            *(field.model for field, _ in collector.field_updates),
        ]
        if is_muted.get() or not any(map(watches, touched)):
            return delete(collector)
        using = collector.using
        with write_transaction(using):
            if tracker := _tracker_of_lone_row(collector):
                with Returning(connections[using], tracker.model, tracker.columns) as gone:
                    result = delete(collector)
                tracker.write(using, DELETED, gone.rows)
                return result
            with deletion() as doomed:
                return _Deletion(collector, doomed).run(delete)

    return with_events


def _tracker_of_lone_row(collector: Any) -> Tracker | None:
    """The tracker, if Django will delete a single row with one statement, which can then return it."""
    if len(collector.data) != 1 or collector.fast_deletes or collector.field_updates:
        return None
    ((model, instances),) = collector.data.items()
    if len(instances) != 1 or not collector.can_fast_delete(*instances):
        return None
    first, *others = watches(model)
    is_plain = first.is_row and not others and first.tracker.fits_returning
    return first.tracker if is_plain and updates_return_rows(connections[collector.using]) else None


@dataclass
class _Step:
    """Stands among the collector's fast deletes, which run between `pre_delete` and every other write."""

    model: Any
    perform: Callable[[], int | None]

    def _raw_delete(self, using: str) -> int | None:
        return self.perform()


class _Deletion:
    def __init__(self, collector: Any, doomed: Doomed) -> None:
        self.collector = collector
        self.using: str = collector.using
        self.doomed = doomed
        self.changed: dict[Watch, set[Any]] = defaultdict(set)

    def run(self, delete: Callable[[Any], Any]) -> Any:
        collector = self.collector
        collector.can_fast_delete = lambda *args, **kwargs: False  # That shortcut would skip the steps.
        collector.fast_deletes = [
            _Step(None, self._announce_collected),
            *(_Step(rows.model, functools.partial(self._delete, rows)) for rows in collector.fast_deletes),
            _Step(None, self._update_fields),
        ]
        result = delete(collector)
        # Last, so that rows which were deleted as well are no longer found.
        for watch, values in self.changed.items():
            watch.announce(self.using, UPDATED, list(values))
        return result

    def _announce_collected(self) -> None:
        collected: dict[Tracker, dict[Any, None]] = defaultdict(dict)
        for model, instances in self.collector.data.items():
            pks = [instance.pk for instance in instances]
            if tracker := trackers.get(model._meta.concrete_model):
                collected[tracker].update(dict.fromkeys(pks))
            for watch in watches(model):
                if watch.is_link:
                    self._note_owners(watch, watch.values_of(model, self.using, pks))
        for tracker, unique in collected.items():
            doomed = self.doomed[tracker.model, self.using] = set()
            for chunk in chunks(list(unique)):
                tracker.write(self.using, DELETED, rows := tracker.read(self.using, "pk", chunk))
                doomed.update(row[: tracker.pk_width] for row in rows)

    def _delete(self, rows: Any) -> int:
        rows = rows.using(self.using)
        links = [watch for watch in watches(rows.model) if watch.is_link]
        tracker = trackers.get(rows.model._meta.concrete_model)
        if tracker is None and not links:
            return rows._raw_delete(self.using)
        for watch in links:
            self._note_owners(watch, watch.values_in(rows))
        count = 0
        for pks in chunks(lock_matching(rows)):
            for watch in links:
                self.changed[watch].update(watch.values_of(rows.model, self.using, pks))
            if tracker:
                tracker.announce(self.using, DELETED, pks)
            count += among(all_rows(rows.model, self.using), pks)._raw_delete(self.using) or 0
        return count

    def _update_fields(self) -> None:
        updates = self.collector.field_updates
        for field, value in [update for update in updates if watches(update[0].model)]:
            update = functools.partial(models.QuerySet.update, **{field.name: value})
            for rows in self._as_querysets(field.model, updates.pop((field, value))):
                for watch in watches(field.model):
                    if watch.is_link:
                        self._note_owners(watch, watch.values_in(rows))
                pks = update_rows(rows, update)
                for watch in watches(field.model):
                    self.changed[watch].update(watch.values_of(field.model, self.using, pks))

    def _as_querysets(self, model: Any, groups: list[Any]) -> list[Any]:
        querysets = []
        for group in groups:
            if isinstance(group, models.QuerySet) and group._result_cache is None:
                querysets.append(group.using(self.using))
            else:
                rows = all_rows(model, self.using)
                querysets += [among(rows, chunk) for chunk in chunks([obj.pk for obj in group])]
        return querysets

    def _note_owners(self, watch: Watch, owners: Any) -> None:
        watch.lock(self.using, owners)
        self.changed[watch].update(owners)
