from collections.abc import Iterator

from django.core.checks import CheckMessage, Error
from django.db import router

from django_redisops.core.checks import feature_check
from django_redisops.models import OutboxMessage, RealtimeChannel, RealtimeDeferred, RealtimeEvent
from django_redisops.outbox import register_destination
from django_redisops.realtime.notifications import KIND, Notifier

register_destination(KIND, Notifier)


@feature_check()
def check_tables() -> Iterator[CheckMessage]:
    using = router.db_for_write(RealtimeEvent)
    models = (RealtimeEvent, RealtimeChannel, RealtimeDeferred, OutboxMessage)
    if missing := [model.__name__ for model in models if not router.allow_migrate_model(using, model)]:
        yield Error(
            f"Realtime events are written to the database {using!r}, which lacks {', '.join(missing)}.",
            "Let your router's allow_migrate() put all of django_redisops there.",
            id="redisops.E701",
        )
