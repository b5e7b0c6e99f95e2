"""Which databases have an outbox."""

from django.db import connections, router

from django_redisops.core import sql
from django_redisops.outbox.capture.trackers import trackers
from django_redisops.outbox.conf import options
from django_redisops.outbox.writing import TABLE, message_model

_IS_REPLICA = {"postgresql": "SELECT pg_is_in_recovery()", "mysql": "SELECT @@read_only"}


def expected_databases() -> list[str]:
    """Those that the settings name, or that routers send events to."""
    if options.OUTBOX_DATABASES:
        return list(options.OUTBOX_DATABASES)
    return list(dict.fromkeys(router.db_for_write(model) for model in [message_model(), *trackers]))


def candidate_databases() -> list[str]:
    """Also those that `using=` can reach, each once. This opens no connection."""
    others = [] if options.OUTBOX_DATABASES else list(connections)
    found: dict[object, str] = {}
    for using in [*expected_databases(), *others]:
        settings = connections[using].settings_dict
        if router.allow_migrate_model(using, message_model()) and not settings["TEST"]["MIRROR"]:
            place = [settings[name] for name in ("ENGINE", "HOST", "PORT", "NAME", "USER", "OPTIONS")]
            found.setdefault(repr(place), using)
    return list(found.values())


def has_outbox(using: str) -> bool:
    """False for a replica, and for a database that was never migrated, unless events are routed to it."""
    if using in expected_databases():
        return True
    if TABLE not in connections[using].introspection.table_names():
        return False
    return not ((query := _IS_REPLICA.get(sql.vendor(using))) and sql.fetch(using, query)[0][0])


def databases() -> list[str]:
    return list(filter(has_outbox, candidate_databases()))
