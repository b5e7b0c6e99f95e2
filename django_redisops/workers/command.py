"""The base of every long-running management command."""

import gc
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from django_redisops.core.progress import progress
from django_redisops.workers.lane import OUTAGES
from django_redisops.workers.loop import Worker
from django_redisops.workers.roles import Role


class WorkerCommand(Role, BaseCommand):
    """Define `work(limit)`, or `get_roles` to play other roles. The role's name defaults to the command's."""

    options: dict[str, Any]

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        # Not in add_arguments, so that a subclass need not call super().
        parser = super().create_parser(prog_name, subcommand, **kwargs)
        parser.add_argument("--once", action="store_true", help="Do what is due, then exit.")
        parser.add_argument(
            "--liveness-file", metavar="PATH", help="Touch this file every second, and remove it on exit."
        )
        return parser

    def get_roles(self, **options: Any) -> Iterable[Role]:
        return [self]

    def handle(self, *args: Any, **options: Any) -> None:
        self.options = options
        self.role = self.role or type(self).__module__.rpartition(".")[2]
        try:
            roles = list(self.get_roles(**options))
        except (ValueError, LookupError, ImproperlyConfigured, *OUTAGES) as error:
            raise CommandError(error) from error
        worker = Worker(roles, once=options["once"], liveness_file=options["liveness_file"])
        if worker.liveness_file:
            try:
                worker.liveness_file.touch()
            except OSError as error:
                raise CommandError(f"The liveness file cannot be written: {error}") from error
        if options["verbosity"] and not worker.once:
            self.stdout.write(f"Worker {worker.id} started: {', '.join(worker.lanes)}.")
            self.stdout.flush()
        wanted = worker.once and options["verbosity"]
        gc.freeze()  # Large batches set off full collections, which would walk all of Django each time.
        try:
            with progress(self.stdout, lambda: f"Handled {worker.handled:,} messages", wanted=wanted):
                worker.run()
        except OUTAGES as error:
            raise CommandError(error) from error
        finally:
            gc.unfreeze()
        if options["verbosity"]:
            paused = [name for name, lanes in worker.lanes.items() if lanes[0].paused]
            note = f" Paused: {', '.join(paused)}." if paused else ""
            self.stdout.write(f"Worker {worker.id} stopped after {worker.handled:,} messages.{note}")
