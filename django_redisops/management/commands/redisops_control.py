import dataclasses
import json
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from django_redisops.exceptions import RedisUnavailable
from django_redisops.workers import Reply, send_control
from django_redisops.workers.control import BUILT_IN


class Command(BaseCommand):
    help = "Send a message to running workers, and print their acknowledgements."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("message", help="ping, pause, resume, throttle, exit, or one of your own.")
        parser.add_argument(
            "value", nargs="?", help='For throttle: messages per second per worker, or "off".'
        )
        parser.add_argument("--role", help="Only workers with this role, such as queues, outbox or visits.")
        parser.add_argument("--worker", metavar="ID", help="Only this worker; ping lists the ids.")
        parser.add_argument("--timeout", default=5, metavar="SECONDS", help="How long to wait for answers.")
        parser.add_argument("--json", action="store_true", help="Print the answers as JSON.")

    def handle(self, *args: Any, message: str, value: str | None, **options: Any) -> None:
        try:
            delivery = send_control(
                message, value, role=options["role"], worker=options["worker"], timeout=options["timeout"]
            )
        except (ValueError, RedisUnavailable, ImproperlyConfigured) as error:
            raise CommandError(error) from error
        if options["json"]:
            self.stdout.write(json.dumps(dataclasses.asdict(delivery)))
        else:
            for reply in delivery.replies:
                self.stdout.write(f"{reply.worker}: {_summary(reply, message.strip().lower())}")
        if delivery.stored:
            if delivery.silent or not delivery.replies:
                missed = ", ".join(delivery.silent) or "any worker"
                self.stderr.write(f"No answer from {missed}. The command is stored, and will be obeyed.")
        elif delivery.silent:
            raise CommandError(f"No answer from {', '.join(delivery.silent)}.")
        elif not any(reply.ok for reply in delivery.replies):
            raise CommandError("No worker carried that out." if delivery.replies else "No worker is running.")


def _summary(reply: Reply, message: str) -> str:
    if not reply.ok:
        return f"failed: {reply.result!r}"
    if message not in BUILT_IN:
        return "ok" if reply.result is None else f"ok {json.dumps(reply.result)}"
    states = []
    for name, role in reply.result.items():
        state = "exiting" if message == "exit" else "paused" if role["paused"] else "running"
        throttle = f", at most {role['throttle']:g}/s" if role["throttle"] else ""
        states.append(f"{name} {state}{throttle}, {role['handled']:,} handled")
    return f"{'pong' if message == 'ping' else 'ok'} ({'; '.join(states)})"
