import json

import pytest
from django.db import connection

from django_redisops.models import OutboxMessage


def taken(using="default"):
    """The events written since the last call, as (topic without the app's label, data)."""
    rows = OutboxMessage.objects.using(using).order_by("id")
    events = [(row.topic.removeprefix("outboxapp."), json.loads(row.data)) for row in rows]
    rows.delete()
    return events


def actions(using="default"):
    return [(topic, data["pk"]) for topic, data in taken(using)]


needs_row_locks = pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has one writer at a time.")
