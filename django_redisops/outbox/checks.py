from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error, Warning
from django.db import router

from django_redisops.core.checks import feature_check
from django_redisops.models import OutboxMessage
from django_redisops.outbox.capture.bulk import TrackedQuerySet
from django_redisops.outbox.capture.trackers import trackers
from django_redisops.outbox.capture.watches import watches
from django_redisops.outbox.dead import NAME
from django_redisops.outbox.destinations import register_destination
from django_redisops.outbox.relay.roles import relay_roles
from django_redisops.outbox.relay.streams import Streams
from django_redisops.outbox.subscribers import discover
from django_redisops.outbox.topics import STREAM
from django_redisops.queues import registered_queues
from django_redisops.workers import register_role

register_destination(STREAM, Streams)
register_role("outbox", relay_roles)
discover()

_HINT = (
    "Declare `objects = outbox.TrackedQuerySet.as_manager()`, or derive the manager's own QuerySet class "
    "from outbox.TrackedQuerySet."
)


@feature_check()
def check_bulk_writes() -> Iterator[CheckMessage]:
    for model in apps.get_models():
        label, watching = model._meta.label, watches(model)
        blind = [manager.name for manager in model._meta.managers if watching and not _is_tracked(manager)]
        if any(watch.is_link for watch in watching) and model._default_manager.name in blind:
            problem = f"{label} links a tracked model, but add() writes no events through its manager."
            yield Error(problem, _HINT, model, "redisops.E602")
        elif blind:
            managers = ", ".join(f"{label}.{name}" for name in blind)
            problem = f"update(), bulk_create() and bulk_update() write no outbox events through {managers}."
            yield Warning(problem, _HINT, model, "redisops.W601")


def _is_tracked(manager: Any) -> bool:
    try:
        return isinstance(manager.get_queryset(), TrackedQuerySet)
    except Exception:
        # A manager may need a request's tenant, say.
        return issubclass(manager._queryset_class, TrackedQuerySet)


@feature_check()
def check_queue_names() -> Iterator[CheckMessage]:
    if any(queue.name.lower() == NAME for queue in registered_queues()):
        problem = (
            f'`redisops_dead` takes "{NAME}" to mean the outbox, so it cannot reach the queue of that name.'
        )
        yield Warning(problem, "Rename the queue.", id="redisops.W604")


@feature_check()
def check_databases() -> Iterator[CheckMessage]:
    for model in trackers:
        if not router.allow_migrate_model(using := router.db_for_write(model), OutboxMessage):
            yield Error(
                f"{model._meta.label} is written to the database {using!r}, which has no outbox table.",
                "An event commits with its row. Let your router's allow_migrate() put django_redisops there.",
                model,
                "redisops.E603",
            )
