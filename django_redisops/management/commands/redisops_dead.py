import dataclasses
import json
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from django_redisops.core.progress import progress
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ops.dead import AnyDeadLetters, dead_letters
from django_redisops.queues import DeadLetter


class Command(BaseCommand):
    help = "List, retry or discard dead letters."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", type=str.lower, choices=["list", "retry", "discard"])
        parser.add_argument("queue", nargs="?", help="A queue, or outbox. By default, all of them.")
        parser.add_argument("ids", nargs="*", metavar="ID", help="Only these messages.")
        parser.add_argument("--group", help="Only this group of errors, as list shows it.")
        parser.add_argument("--all", action="store_true", help="Confirm a retry or discard over every queue.")
        parser.add_argument("--limit", default=50, metavar="N", help="How many to list for each queue.")
        parser.add_argument("--offset", default=0, metavar="N", help="How many of the newest to skip.")
        parser.add_argument("--json", action="store_true", help="List as JSON, with tracebacks.")

    def handle(self, *args: Any, action: str, queue: str | None, ids: list[str], **options: Any) -> None:
        try:
            chosen = dead_letters(queue)
            if action == "list":
                self._list(chosen, ids, options)
            elif queue is None and not options["all"] and options["group"] is None:
                raise CommandError(f"Name a queue or a --group to {action}, or pass --all.")
            else:
                with progress(self.stdout, lambda: _remaining(chosen), wanted=options["verbosity"]):
                    count = sum(getattr(dead, action)(ids or None, group=options["group"]) for dead in chosen)
                self.stdout.write(f"{'Retried' if action == 'retry' else 'Discarded'} {count:,}.")
                if count < len(set(ids)):
                    raise CommandError(
                        f"{len(set(ids)) - count} of those ids are not dead letters of {queue!r}."
                    )
        except (ValueError, LookupError, RedisUnavailable, ImproperlyConfigured) as error:
            raise CommandError(error) from error

    def _list(self, chosen: list[AnyDeadLetters], ids: list[str], options: dict[str, Any]) -> None:
        letters: list[DeadLetter] = []
        for dead in chosen:
            page = {name: options[name] for name in ("group", "offset", "limit")}
            letters += filter(None, map(dead.get, ids)) if ids else dead.page(**page)
        if options["json"]:
            self.stdout.write(json.dumps([dataclasses.asdict(letter) for letter in letters], default=str))
            return
        for letter in letters:
            self.stdout.write(
                f"{letter.queue} {letter.id}  {letter.died_at:%Y-%m-%d %H:%M:%S} UTC  group {letter.group}"
                f"  {letter.error!r}  {letter.body[:200]!r}"
            )
            for failure in letter.failures if ids or options["verbosity"] > 1 else ():
                self.stdout.write(f"Attempt {failure.attempt}:\n{failure.traceback or failure.error}")
        total = sum(dead.count() for dead in chosen)
        self.stdout.write(f"Listed {len(letters):,} of {total:,}." if total else "No dead letters.")


def _remaining(chosen: list[AnyDeadLetters]) -> str:
    return f"{sum(dead.count() for dead in chosen):,} dead letters remain"
