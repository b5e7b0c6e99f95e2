import json
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from django_redisops.ops.capacity import Plan, plan_capacity
from django_redisops.queues import get_queue
from django_redisops.workers.lane import OUTAGES

FIGURES = {
    "messages": "How many messages arrive in each interval.",
    "interval": "Seconds, or with a unit: 30m.",
    "handling": "The mean time that one message takes: 180, 5ms.",
    "wait": "How soon a message should start. Default: 20 seconds.",
    "service_level": "The percentage that should start so soon. Default: 80.",
    "max_queue": "Also keep the mean number of waiting messages at or below this.",
    "minutes": "How far back --queue looks. Default: 60.",
}


class Command(BaseCommand):
    help = "Work out how many consumers a queue needs, by Erlang C."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        for name, explanation in FIGURES.items():
            parser.add_argument(f"--{name.replace('_', '-')}", metavar="N", help=explanation)
        parser.add_argument("--queue", metavar="NAME", help="Measure the figures not given on this queue.")
        parser.add_argument("--json", action="store_true", help="Print one JSON object.")

    def handle(self, *args: Any, **options: Any) -> None:
        given = {name: options[name] for name in FIGURES if options[name] is not None}
        try:
            queue = None if options["queue"] is None else get_queue(options["queue"])
            plan = plan_capacity(queue=queue, **given)
        except (ValueError, LookupError, ImproperlyConfigured, *OUTAGES) as error:
            raise CommandError(error) from error
        self.stdout.write(json.dumps(plan.as_json(), indent=2) if options["json"] else _table(plan))


def _table(plan: Plan) -> str:
    bound = "" if plan.max_queue is None else f", with a mean queue of at most {plan.max_queue:g}"
    lines = [
        f"Consumers needed: {plan.consumers}",
        f"Load: {plan.load:g} ({plan.arrival_rate:g} messages a second, {plan.handling:g} s each)",
        f"Target: {plan.target_service_level * 100:.10g}% start within {plan.wait:g} s{bound}",
        "",
        "  consumers  service level    mean wait  queue length  utilisation",
    ]
    for row in plan.neighbours:
        lines.append(
            f"{'>' if row is plan.answer else ' '}{row.consumers:>10}{row.service_level:>15.2%}"
            f"{row.mean_wait:>11.4g} s{row.queue_length:>14.2f}{row.utilisation:>13.1%}"
        )
    return "\n".join(lines)
