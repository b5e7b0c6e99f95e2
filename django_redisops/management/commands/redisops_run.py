from collections.abc import Iterable
from typing import Any

from django.core.management.base import CommandError, CommandParser

from django_redisops.workers import Role, WorkerCommand, registered_roles


class Command(WorkerCommand):
    help = "Run every role in one process, for development and small sites."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--concurrency", default=1, metavar="N", help="Threads that run queue handlers.")

    def get_roles(self, **options: Any) -> Iterable[Role]:
        roles = [role for factory in registered_roles().values() for role in factory(**options)]
        if not roles:
            raise CommandError("There is nothing to run: this project uses no queue, outbox or last visit.")
        return roles
