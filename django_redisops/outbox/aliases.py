"""Which databases have an outbox."""

from django.db import router

from django_redisops.outbox.conf import options
from django_redisops.outbox.writing import message_model
from django_redisops.queues.databases import writable_databases


def routed_database() -> str:
    return router.db_for_write(message_model())


def databases() -> list[str]:
    """Each once, and no replica. One that is down is left out until it answers, unless it is the routed one."""
    return options.OUTBOX_DATABASES or list(dict.fromkeys([routed_database(), *writable_databases()]))
