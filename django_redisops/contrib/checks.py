"""Connects the adapters when apps are loaded, without importing the libraries they adapt."""

from importlib.util import find_spec

from django_redisops.core.sql_leases import PartitionLeases
from django_redisops.outbox import Destination, register_destination


def _celery_broker(leases: PartitionLeases) -> Destination:
    from django_redisops.contrib.celery.delivery import CeleryBroker

    return CeleryBroker(leases)


if find_spec("celery"):
    register_destination("celery", _celery_broker)
