"""The tracked models, and the events that their rows make."""

import base64
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db import models

from django_redisops.core import payloads
from django_redisops.exceptions import InvalidPayload
from django_redisops.outbox.capture.doomed import living
from django_redisops.outbox.capture.querysets import (
    all_rows,
    among,
    are_integers,
    chunks,
    locked,
    read_locked,
)
from django_redisops.outbox.topics import clean_topic
from django_redisops.outbox.writing import encode, write_events

CREATED, UPDATED, DELETED = "created", "updated", "deleted"


@dataclass(frozen=True, slots=True)
class Change:
    """What a feed is told of one row. `data` holds Python values, as read from the database."""

    action: str
    topic: str
    key: str
    data: dict[str, Any]


Feed = Callable[[Sequence[Change], str], object]  # The changes, and their database's alias.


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
        # Whether the table's bare columns are the whole payload, so that a write can return it.
        self.fits_returning = not (self.lists or self.model._meta.parents) and all(
            type(field).select_format is models.Field.select_format for field in self.columns
        )

    def read(self, using: str, lookup: str, values: Sequence[Any]) -> list[Any]:
        """Rows as they are stored. They stay locked, so that their events are numbered in commit order."""
        if self.fits_returning and lookup == "pk" and are_integers(self.model._meta.pk, values):
            return read_locked(using, self.model, self.columns, values)
        rows = among(all_rows(self.model, using), values, lookup)
        return list(locked(rows).values_list(*[field.attname for field in self.columns]))

    def announce(self, using: str, action: str, values: Sequence[Any], lookup: str = "pk") -> None:
        for chunk in chunks(values):
            self.write(using, action, self.read(using, lookup, chunk))

    def write(self, using: str, action: str, rows: Sequence[Sequence[Any]]) -> None:
        if not (rows := living(self.model, using, rows, are_new=action == CREATED)):
            return
        topic, width = f"{self.label}.{action}", self.pk_width
        if width > 1:
            rows = [(list(row[:width]), *row[width:]) for row in rows]
        events = []
        for row in rows:
            pk = ",".join(map(str, row[0])) if width > 1 else row[0]
            events.append((f"{self.label}:{pk}", dict(zip(self._names, row, strict=True))))
        for name, field in self.lists.items():
            members = _members(field, using, [data["pk"] for _, data in events])
            for _, data in events:
                data[name] = members[data["pk"]]
        write_events(using, [(topic, key, self._encode(data)) for key, data in events])
        for feed in self.feeds:
            feed([Change(action, topic, key, data) for key, data in events], using)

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


trackers: dict[Any, Tracker] = {}  # By concrete model.
