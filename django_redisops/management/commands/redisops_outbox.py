from collections.abc import Iterable
from typing import Any

from django.core.management.base import CommandError, CommandParser

from django_redisops import outbox
from django_redisops.core.progress import progress
from django_redisops.outbox.relay.roles import relay_roles
from django_redisops.workers import Role, WorkerCommand


class Command(WorkerCommand):
    help = "Relay committed outbox rows to streams, subscribers and Celery."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--replay",
            metavar="SINCE",
            help='Send retained events to their streams again, then exit: since "2030-01-31T09:00" or "2h".',
        )
        parser.add_argument("--topic", help="With --replay: only the stream that carries this topic.")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["topic"] is not None and options["replay"] is None:
            raise CommandError("--topic goes with --replay.")
        super().handle(*args, **options | {"once": options["once"] or options["replay"] is not None})

    def get_roles(self, **options: Any) -> Iterable[Role]:
        roles = relay_roles(**options)
        if options["replay"] is not None:
            with progress(self.stdout, lambda: "Marking the events to replay", wanted=options["verbosity"]):
                count = outbox.replay(options["replay"], topic=options["topic"])
            if options["verbosity"]:
                self.stdout.write(f"Replaying {count:,} events.")
        return roles
