"""What runs add up to, as the Markdown tables of docs/faults.md: faults, operations, losses, recoveries."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.faults.excuses import is_on
from tests.faults.history import grouped

ANSWERS = (200, 302, 429)  # A refusal by a limit also shows that Redis was reached.
EXCUSED = {
    "sessions": "cart writes lost, counting every write of a lost session",
    "limits": "requests admitted beyond a limit",
    "locks": "lock holders that overlapped",
    "cache": "stale cache reads",
    "redis-jobs": "Redis jobs lost",
    "once": "events repeated in the stream",
}


@dataclass
class Figures:
    counts: Counter = field(default_factory=Counter)
    recoveries: dict = field(default_factory=lambda: defaultdict(list))  # Seconds, by fault.

    @classmethod
    def of(cls, history, findings):
        losses = Counter(loss.cause for loss in history["loss"])
        excused = Counter(finding.promise for finding in findings if finding.excused)
        deliveries = history["delivery"]
        counts = {
            "Runs": 1,
            "Faults injected": len(history["fault"]),
            "Wipes": losses["wipe"],
            "Failovers, asked for or not": losses["failover"],
            "Replies dropped": len(history["reply dropped"]),
            "Requests": len(history["request"]),
            "Requests with a 5xx or no answer": sum(
                (each.status or 500) >= 500 for each in history["request"]
            ),
            "Logins and cart writes acknowledged": sum(each.left is not None for each in history["cart"]),
            "Orders committed": len(grouped(history["commit"], "order")),
            "Events committed": len(history["commit"]),
            "Order pages followed": len(history["page opened"]),
            "Deliveries": len(deliveries),
            "Deliveries that were repeats": len(deliveries) - len(grouped(deliveries, "sink", "op")),
            "Locks granted": len(history["lock taken"]),
            "Cache writes that failed": sum(not each.is_stored for each in history["cache write"]),
            "Last visits written": len(history["visit"]),
            "**Violations**": len(findings) - excused.total(),
            **{f"Excused: {text}": excused[promise] for promise, text in EXCUSED.items()},
        }
        figures = cls(Counter(counts))
        for fault in history["fault"]:
            if (recovered_at := _recovered_at(history, fault)) is not None:
                figures.recoveries[fault.name].append(max(0, recovered_at - fault.at))
        return figures

    def add(self, other):
        self.counts.update(other.counts)
        for name, seconds in other.recoveries.items():
            self.recoveries[name] += seconds


def _table(headings, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(headings) - 1), *lines[1:]])


def counts_table(totals):
    """`totals` has the figures of each topology."""
    names = dict.fromkeys(name for figures in totals.values() for name in figures.counts)
    rows = [[name, *(f"{figures.counts[name]:,}" for figures in totals.values())] for name in names]
    return _table(["In all", *map(str.title, totals)], rows)


def recoveries_table(totals, faults):
    def cell(seconds):
        return f"{statistics.median(seconds):.2f} ({max(seconds):.1f})" if seconds else ""

    rows = [[f"`{name}`", *(cell(each.recoveries[name]) for each in totals.values())] for name in faults]
    return _table(["Seconds: median (worst)", *map(str.title, totals)], [row for row in rows if any(row[1:])])


def levels_table(run, levels):
    spans = [f"{n * run.seconds / 300:.3g}\N{EN DASH}{(n + 1) * run.seconds / 300:.3g}" for n in range(5)]
    rows = [[name, *(f"{round(median, 1):g}" for median in medians)] for name, medians in levels.items()]
    return _table([f"{run.topology.title()}, minutes", *spans], rows)


def _recovered_at(history, fault):
    """When the victim had done new work after the fault, or None if there is no telling."""
    later = [each for each in history["request"] if each.sent > fault.at and each.status in ANSWERS]
    if hasattr(fault, "slots"):
        return min((each.at for each in later if is_on(each.tag, fault.slots)), default=None)
    if fault.name.endswith("web"):
        return min((each.at for each in later if each.server == fault.victim), default=None)
    if fault.name.endswith("drainer"):
        return None
    # The next change of an order, and all before it, have reached the subscriber; or the next task, Celery.
    sink, commits = "subscriber", history["commit"]
    if fault.name.endswith("broker"):
        sink, commits = "Celery worker", [each[0] for each in grouped(commits, "order").values()]
    if (next_at := min((each.at for each in commits if each.at > fault.at), default=None)) is None:
        return None
    arrivals = grouped(history["delivery"], "sink", "op")
    firsts = [arrivals[sink, each.op][:1] for each in commits if each.at <= next_at]
    return max((each.at for first in firsts for each in first), default=None)
