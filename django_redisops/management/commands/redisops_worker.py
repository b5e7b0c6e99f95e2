from collections.abc import Iterable
from typing import Any

from django.core.management.base import CommandError, CommandParser

from django_redisops.queues import consumers
from django_redisops.workers import Role, WorkerCommand


class Command(WorkerCommand):
    help = "Run the handlers of queues."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("queues", nargs="*", metavar="QUEUE", help="By default, all that have a handler.")
        parser.add_argument("--concurrency", default=1, metavar="N", help="Threads that run handlers.")
        parser.add_argument(
            "--shard", type=int, action="append", metavar="N", help="Only this shard; repeatable."
        )
        parser.add_argument(
            "--role", default="queues", help="The name that redisops_control --role reaches it by."
        )

    def get_roles(self, **options: Any) -> Iterable[Role]:
        roles = consumers(
            options["queues"] or None, concurrency=options["concurrency"], shards=options["shard"]
        )
        if not roles:
            raise CommandError("No queue has a handler. Declare them in an installed app's queues.py.")
        for role in roles:
            role.role = options["role"].strip() or role.role
        return roles
