"""What runs add up to: faults, operations, losses and times to recover."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.faults.checker import is_on
from tests.faults.history import grouped

ANSWERS = (200, 429)  # A refusal by a limit also shows that Redis was reached.


@dataclass
class Figures:
    counts: Counter = field(default_factory=Counter)
    recoveries: dict = field(default_factory=lambda: defaultdict(list))  # Seconds, by fault.

    @classmethod
    def of(cls, history, findings):
        figures = cls()
        counts = figures.counts
        counts["runs"] = 1
        counts["faults"] = len(history["fault"])
        counts["replies dropped"] = len(history["reply dropped"])
        counts["requests"] = len(history["request"])
        counts["requests that failed or got no answer"] = sum(
            (each.status or 500) >= 500 for each in history["request"]
        )
        counts["session writes acknowledged"] = len(history.acknowledged("login", "session"))
        counts["locks granted"] = len(history["lock taken"])
        counts["orders committed"] = len(history["commit"])
        counts["deliveries"] = len(history["delivery"])
        counts["deliveries repeated"] = counts["deliveries"] - len(grouped(history["delivery"], "sink", "op"))
        counts.update(f"Redis: {loss.cause}s" for loss in history["loss"])
        counts.update(f"excused: {finding.promise}" for finding in findings if finding.excused)
        counts["violations"] = sum(not finding.excused for finding in findings)
        for fault in history["fault"]:
            counts[f"fault: {fault.name}"] += 1
            if (recovered_at := _recovered_at(history, fault)) is not None:
                figures.recoveries[fault.name].append(max(0, recovered_at - fault.at))
        return figures

    def add(self, other):
        self.counts.update(other.counts)
        for name, seconds in other.recoveries.items():
            self.recoveries[name] += seconds

    def __str__(self):
        names = [name for name in self.counts if not name.startswith("fault: ")]
        lines = [
            f"  {name:40}{self.counts[name]:>8,}" for name in sorted(names, key=lambda name: ":" in name)
        ]
        if self.recoveries:
            lines.append(f"  {'fault':24}{'injected':>8}   seconds to recover: median, worst")
        for name, seconds in sorted(self.recoveries.items()):
            times = f"{statistics.median(seconds):8.2f}{max(seconds):8.2f}"
            lines.append(f"  {name:24}{self.counts[f'fault: {name}']:>8}{times}")
        return "\n".join(lines)


def _recovered_at(history, fault):
    """When the victim had served a request sent after the fault, or None if the load ended first."""
    later = [each for each in history["request"] if each.sent > fault.at and each.status in ANSWERS]
    if hasattr(fault, "slots"):
        return min((each.at for each in later if is_on(each.tag, fault.slots)), default=None)
    if fault.name.endswith("web"):
        return min((each.at for each in later if each.server == fault.victim), default=None)
    # For relays, workers and the database: the next order, and all before it, have reached the subscriber.
    orders = history.acknowledged("order")
    if (next_at := min((each.at for each in later if each.action == "order"), default=None)) is None:
        return None
    arrivals = grouped(history["delivery"], "sink", "op")
    times = [
        arrivals["subscriber", each.op][0].at
        for each in orders
        if each.at <= next_at and arrivals["subscriber", each.op]
    ]
    return max(times, default=None)
