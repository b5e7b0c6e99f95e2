"""The one loop under every long-running command, and its remote control."""

from django_redisops.workers.command import WorkerCommand
from django_redisops.workers.control import Delivery, Reply, send_control
from django_redisops.workers.loop import Worker
from django_redisops.workers.roles import Role, register_role, registered_roles
from django_redisops.workers.roster import Directive, WorkerInfo, directives, live_workers, pauses

__all__ = [
    "Delivery",
    "Directive",
    "Reply",
    "Role",
    "Worker",
    "WorkerCommand",
    "WorkerInfo",
    "directives",
    "live_workers",
    "pauses",
    "register_role",
    "registered_roles",
    "send_control",
]
