from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from django_redisops.core.progress import progress
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ops.pruning import BATCH_SIZE, PRUNERS, prune


class Command(BaseCommand):
    help = "Remove rows that are past their retention, in batches. Nothing that waits is removed."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "names", nargs="*", metavar="WHAT", help=f"Any of {', '.join(PRUNERS)}. Default: all."
        )
        parser.add_argument("--batch-size", type=int, default=BATCH_SIZE, help="Rows per transaction.")

    def handle(self, *args: Any, names: list[str], batch_size: int, verbosity: int, **options: Any) -> None:
        totals: dict[str, int] = {}
        try:
            with progress(self.stdout, lambda: f"Removed {sum(totals.values()):,} rows", wanted=verbosity):
                for name, total in prune(names, batch_size=batch_size):
                    totals[name] = total
        except (ValueError, RedisUnavailable) as error:
            raise CommandError(error) from error
        for name, total in totals.items() if verbosity else ():
            self.stdout.write(f"{name}: removed {total:,} rows.")
