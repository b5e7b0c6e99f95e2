"""Connects the adapters when apps are loaded, and only if the libraries they adapt are installed."""

from importlib import import_module
from importlib.util import find_spec

from django_redisops.core.sql_leases import PartitionLeases
from django_redisops.outbox import Destination, register_destination


def _celery_broker(leases: PartitionLeases) -> Destination:
    from django_redisops.contrib.celery.delivery import CeleryBroker

    return CeleryBroker(leases)


if find_spec("celery"):
    register_destination("celery", _celery_broker)
if find_spec("django.tasks") or find_spec("django_tasks"):
    import_module("django_redisops.contrib.tasks.checks")
