"""Which models are tracked, and which of them a write to a given model concerns."""

import base64
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db import connections, models

from django_redisops.core import payloads
from django_redisops.exceptions import InvalidPayload
from django_redisops.outbox.capture.doomed import living
from django_redisops.outbox.topics import clean_topic
from django_redisops.outbox.writing import encode, write_events

T = TypeVar("T")
CREATED, UPDATED, DELETED = "created", "updated", "deleted"
CHUNK = 1000


@dataclass(frozen=True, slots=True)
class Change:
    """What a feed is told of one row. `data` holds Python values, as read from the database."""

    action: str
    topic: str
    key: str
    data: dict[str, Any]


Feed = Callable[[Sequence[Change], str], object]  # The changes, and their database's alias.


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def all_rows(model: Any, using: str) -> "models.QuerySet[Any]":
    """Without the filters and overrides of the model's managers."""
    return models.QuerySet(model, using=using).order_by()


def locked(rows: "models.QuerySet[Any]") -> "models.QuerySet[Any]":
    # In one order, against deadlocks; and without blocking writers that only refer to the rows.
    no_key = connections[rows.db].features.has_select_for_no_key_update
    return rows.select_for_update(no_key=no_key).order_by("pk")


class Tracker:
    def __init__(self, model: Any, names: Sequence[str], feeds: Sequence[Feed]) -> None:
        self.model = model._meta.concrete_model
        self.label = clean_topic(model._meta.label_lower)
        self.feeds = feeds
        fields = {name: _field(model, name) for name in names if name != "pk"}
        self.lists = {name: field for name, field in fields.items() if field.many_to_many}
        self.fields = {name: field for name, field in fields.items() if not field.many_to_many}
        self._names = ("pk", *self.fields)
        self.pk_width = len(self.model._meta.pk_fields)
        self.columns = [*self.model._meta.pk_fields, *self.fields.values()]
        # Whether a save's own statement can return the whole payload.
        self.fits_returning = not (self.lists or self.model._meta.parents) and all(
            type(field).select_format is models.Field.select_format for field in self.columns
        )

    def read(self, using: str, lookup: str, values: Sequence[Any]) -> list[Any]:
        """Rows as they are stored. They stay locked, so that their events are numbered in commit order."""
        rows = all_rows(self.model, using).filter(**{f"{lookup}__in": values})
        return list(locked(rows).values_list(*[field.attname for field in self.columns]))

    def announce(self, using: str, action: str, values: Sequence[Any], lookup: str = "pk") -> None:
        for chunk in chunks(values):
            self.write(using, action, self.read(using, lookup, chunk))

    def write(self, using: str, action: str, rows: Sequence[Sequence[Any]]) -> None:
        if not (rows := living(self.model, using, rows, are_new=action == CREATED)):
            return
        topic, events = f"{self.label}.{action}", list(map(self._key_and_data, rows))
        for name, field in self.lists.items():
            members = _members(field, using, [data["pk"] for _, data in events])
            for _, data in events:
                data[name] = members[data["pk"]]
        write_events(using, [(topic, key, self._encode(data)) for key, data in events])
        for feed in self.feeds:
            feed([Change(action, topic, key, data) for key, data in events], using)

    def _key_and_data(self, row: Sequence[Any]) -> tuple[str, dict[str, Any]]:
        if (width := self.pk_width) == 1:
            name = row[0]
        else:
            name, row = ",".join(map(str, row[:width])), (list(row[:width]), *row[width:])
        return f"{self.label}:{name}", dict(zip(self._names, row, strict=True))

    def _encode(self, data: dict[str, Any]) -> str:
        try:
            return encode(data)
        except InvalidPayload:
            fields = {"pk": self.columns[0], **self.lists, **self.fields}
            data.update({name: _json_form(value, fields[name]) for name, value in data.items()})
            return encode(data)


def _field(model: Any, name: str) -> Any:
    try:
        field = model._meta.get_field(name)
    except FieldDoesNotExist:
        field = None
    choices = [*model._meta.concrete_fields, *model._meta.many_to_many]
    if field not in choices:
        raise ImproperlyConfigured(
            f"outbox.track: {model._meta.label} stores no field {name!r}. "
            f"Its fields are {', '.join(choice.name for choice in choices)}."
        )
    return field


def _json_form(value: Any, field: Any = None) -> Any:
    """A value that a column can hold must never make the save fail for want of a JSON form."""
    try:
        payloads.dumps(value)
    except InvalidPayload:
        if isinstance(value, bytes | memoryview):
            return base64.b64encode(value).decode()
        if isinstance(value, list | tuple):
            return [_json_form(item) for item in value]
        if isinstance(value, dict):
            return {str(name): _json_form(item) for name, item in value.items()}
        return str(value) if field is None else _json_form(field.get_prep_value(value))
    return value


def _members(field: Any, using: str, owners: Sequence[Any]) -> dict[Any, list[Any]]:
    source, target = f"{field.m2m_field_name()}__pk", f"{field.m2m_reverse_field_name()}__pk"
    links = all_rows(field.remote_field.through, using).filter(**{f"{source}__in": owners})
    members = defaultdict(list)
    for owner, member in links.order_by(target).values_list(source, target):
        members[owner].append(member)
    return members


@dataclass(frozen=True, slots=True)
class Watch:
    """A written row's `column` names, by `lookup`, a tracked row that changes with it."""

    tracker: Tracker
    column: str
    lookup: str
    is_row: bool = False  # The written row is the tracked row, or a child of it.
    is_link: bool = False  # It belongs to the table of a many-to-many field.

    def values_in(self, rows: "models.QuerySet[Any]") -> list[Any]:
        return list(rows.order_by().values_list(self.column, flat=True).distinct())

    def values_of(self, model: Any, using: str, pks: Sequence[Any]) -> Sequence[Any]:
        if self.column == "pk":
            return pks
        rows = all_rows(model, using)
        return list({value for chunk in chunks(pks) for value in self.values_in(rows.filter(pk__in=chunk))})

    def lock(self, using: str, values: Iterable[Any]) -> None:
        """Owners are locked before their links change. The other order deadlocks, above all on MySQL."""
        if connections[using].features.has_select_for_update:
            rows = all_rows(self.tracker.model, using)
            for chunk in chunks(list(values)):
                list(locked(rows.filter(**{f"{self.lookup}__in": chunk})).values_list("pk"))

    def announce(self, using: str, action: str, values: Sequence[Any]) -> None:
        self.tracker.announce(using, action if self.is_row else UPDATED, values, self.lookup)


trackers: dict[Any, Tracker] = {}  # By concrete model.


@functools.lru_cache(maxsize=4096)
def watches(model: Any) -> tuple[Watch, ...]:
    """Those of the row itself come first, and those of links last."""
    concrete = model._meta.concrete_model
    tables = [concrete, *concrete._meta.all_parents]

    def column(table: Any) -> str:
        return "pk" if table is concrete else table._meta.pk.attname

    found = []
    for tracker in trackers.values():
        if tracker.model in tables:
            found.append(Watch(tracker, column(tracker.model), "pk", is_row=True))
        elif shared := [field.model for field in tracker.fields.values() if field.model in tables]:
            found.append(Watch(tracker, column(shared[0]), shared[0]._meta.pk.attname))
        for field in tracker.model._meta.many_to_many:
            through = field.remote_field.through
            if not isinstance(through, str) and through._meta.concrete_model in tables:
                source = through._meta.get_field(field.m2m_field_name())
                found.append(Watch(tracker, source.attname, source.target_field.attname, is_link=True))
    return tuple(sorted(dict.fromkeys(found), key=lambda watch: (watch.is_link, not watch.is_row)))


def announce(model: Any, using: str, action: str, pks: Sequence[Any]) -> None:
    """Write the events for rows of `model` that were just inserted or updated."""
    for watch in watches(model) if pks else ():
        watch.announce(using, action, watch.values_of(model, using, pks))
