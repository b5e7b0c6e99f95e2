"""Run the example shop under faults and judge what happened. See docs/faults.md."""

import argparse
import os
import shutil
import sys

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.faults.site.settings"
django.setup()

from tests.faults import campaign, figures  # noqa: E402
from tests.faults.forking import exit_on_sigterm  # noqa: E402
from tests.faults.plants import PLANTS  # noqa: E402
from tests.faults.redis_faults import TOPOLOGIES  # noqa: E402
from tests.faults.run import ALL_FAULTS, Run  # noqa: E402

SEEDS_PER_PLANT = 5  # Some bugs show only when a fault lands inside a handler.


def seeds(options, folder):
    numbers = range(options.first, options.first + options.count)
    faults = tuple(options.fault or ALL_FAULTS)
    runs = [Run(name, seed, options.seconds, faults) for seed in numbers for name in options.topology]
    outcomes = _perform(runs, options, folder)
    totals = {name: figures.Figures() for name in options.topology}
    for each in outcomes:
        totals[each.run.topology].add(each.figures)
    print(figures.counts_table(totals), figures.recoveries_table(totals, ALL_FAULTS), sep="\n\n")
    return not any(each.violations for each in outcomes)


def soak(options, folder):
    runs = [Run(name, options.first, options.seconds, ()) for name in options.topology]
    outcomes = _perform(runs, options, folder)
    print(*(figures.levels_table(each.run, each.levels) for each in outcomes), sep="\n\n")
    return not any(each.violations for each in outcomes)


def _perform(runs, options, folder):
    """Progress goes to stderr, which leaves stdout to the tables."""
    outcomes = []
    for outcome in campaign.outcomes(runs, folder, options.jobs):
        outcomes.append(outcome)
        verdict = "FAILED" if outcome.violations else "passed"
        names = ("Faults injected", "Requests", "Orders committed")
        summary = ", ".join(f"{outcome.figures.counts[name]:,} {name.lower()}" for name in names)
        print(f"{outcome.run}: {verdict} ({summary})", file=sys.stderr)
        for finding in outcome.violations[:8]:
            print(f"  {finding.promise}: {finding.text}", file=sys.stderr)
        if outcome.violations or options.keep:
            print(f"  See {outcome.directory}", file=sys.stderr)
        else:
            shutil.rmtree(outcome.directory)
    return outcomes


def plants(options, folder):
    uncaught = list(options.promise or PLANTS)
    for seed in range(options.first, options.first + SEEDS_PER_PLANT):
        runs = [Run("standalone", seed, options.seconds, PLANTS[name].faults, name) for name in uncaught]
        for run, violations, _, _, directory in campaign.outcomes(runs, folder, options.jobs):
            found = [finding.text for finding in violations if finding.promise == run.plant]
            verdict = f"caught, {len(found)} findings: {found[0]}" if found else f"missed {violations[:1]}"
            print(f"{run.plant} ({PLANTS[run.plant].apply.__name__}), seed {seed}: {verdict}", flush=True)
            if found:
                uncaught.remove(run.plant)
                shutil.rmtree(directory)
    return not uncaught


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for action, seconds, purpose in (
        (seeds, 14, "Inject faults and check every promise."),
        (plants, 10, "Plant a bug against each promise; pass if the checker catches them all."),
        (soak, 600, "Steady load without faults; pass if memory, connections and keys stay flat."),
    ):
        command = commands.add_parser(action.__name__, help=purpose)
        command.set_defaults(action=action)
        command.add_argument("--seconds", type=float, default=seconds, help="Of load, in each run.")
        command.add_argument("--first", type=int, default=1, help="The first seed.")
        command.add_argument("--jobs", type=int, default=2, help="Runs side by side.")
        if action is plants:
            command.add_argument("--promise", nargs="+", choices=PLANTS)
            continue
        command.add_argument("--topology", nargs="+", choices=TOPOLOGIES, default=list(TOPOLOGIES))
        command.add_argument("--keep", action="store_true", help="Keep the logs of runs that pass, too.")
        if action is seeds:
            command.add_argument("--count", type=int, default=20, help="Seeds on each topology.")
            command.add_argument("--fault", nargs="+", choices=ALL_FAULTS, help="Only these.")
    options = parser.parse_args()
    if options.jobs < 1 or options.seconds <= 0 or getattr(options, "count", 1) < 1:
        parser.error("--jobs, --seconds and --count must be above zero.")
    return options


if __name__ == "__main__":
    arguments = parse()
    exit_on_sigterm()
    with campaign.prepared() as histories:
        sys.exit(0 if arguments.action(arguments, histories) else 1)
