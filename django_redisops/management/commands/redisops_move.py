import re
from collections.abc import Iterable
from typing import Any

from django.core.management.base import CommandError, CommandParser

from django_redisops.core.endpoint import Secret
from django_redisops.queues.moving import Mover
from django_redisops.workers import Role, WorkerCommand


class Command(WorkerCommand):
    help = (
        "Move a queue's messages to other queues, stores or servers. An address is NAME or NAME@PLACE,"
        " where PLACE is sql, sql:ALIAS, redis, a Redis URL or env:VARIABLE."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("source", type=Secret, metavar="SOURCE", help="The address to empty.")
        parser.add_argument(
            "--to",
            type=Secret,
            action="append",
            required=True,
            metavar="TARGET",
            help="An address that gets every message; repeatable.",
        )
        parser.add_argument("--follow", action="store_true", help="Go on moving what arrives.")
        refuse = parser.error  # It quotes stray arguments, which may be URLs.
        parser.error = lambda text: refuse(re.sub(r"://.*", "://...", text))  # type: ignore[method-assign,assignment]

    def get_roles(self, **options: Any) -> Iterable[Role]:
        targets = options["to"]
        self.mover = Mover(options["source"], [targets] if isinstance(targets, str) else targets)
        return [self.mover]

    def handle(self, *args: Any, **options: Any) -> None:
        once = options["once"] or not options["follow"]
        super().handle(*args, **options | {"once": once})
        if options["verbosity"]:
            ends = self.mover.describe()
            self.stdout.write(
                f"Moved {self.mover.moved:,} messages from {ends['source']} to {', '.join(ends['targets'])}."
            )
        if once and (stuck := self.mover.refused + self.mover.left_waiting):
            raise CommandError(f"{stuck:,} messages stay in the source. {self.mover.refusal}")
