"""Comparing our work with its rivals, and judging each ratio.

A row is plain data, so that it can be printed, stored and published.
"""

import dataclasses
import statistics

from tests.benchmarks.goals import OUT_OF_REACH
from tests.benchmarks.timing import ROUNDS, Track, as_work

# What a unit may cost at ten times the size. Linear growth gives 1, and quadratic 10.
GROWTH_LIMIT = 1.5


def order(lines):
    return {"lines": [{"sku": f"SKU-{n}", "quantity": n, "price": "19.90"} for n in range(lines)]}


SMALL = {"pk": 12345, "status": "paid", "total": "19.90"}
LARGE = order(100)  # 5 kB as JSON.
HUGE = order(1000)


class Rival:
    """A missed `target` fails the benchmark."""

    kind = None
    default_target = None

    def __init__(self, name, work, target=None):
        self.name, self.work = name, as_work(work)
        self.target = target or self.default_target

    def ratio(self, ours, theirs):
        return ours / theirs

    def meets(self, ratio, target):
        return ratio <= target

    def against(self, row, ours):
        target = OUT_OF_REACH.get((row, self.name), self.target)
        ratios = [self.ratio(*pair) for pair in zip(ours.samples, self.work.samples, strict=True)]
        low, ratio, high = statistics.quantiles(ratios, method="inclusive")
        return _figures(self.name, self.work) | {
            "kind": self.kind,
            "ratio": [round(each, 3) for each in (low, ratio, high)],
            "target": target,
            "met": target is None or self.meets(ratio, target),
            "goal": None if target == self.target else self.target,
        }


class Peer(Rival):
    """What users would otherwise run for the same job. The ratio is how many times faster ours is."""

    kind = "peer"
    default_target = 1

    def ratio(self, ours, theirs):
        return theirs / ours

    def meets(self, ratio, target):
        return ratio >= target


class Floor(Rival):
    """Something that does less. The ratio is how many times as much ours costs."""

    kind = "floor"


class Tenth(Rival):
    """Our work at a tenth of the size. The ratio is what a unit costs at the larger size."""

    kind = "growth"
    default_target = GROWTH_LIMIT


class Tenfold(Tenth):
    """The same, at ten times the size."""

    def ratio(self, ours, theirs):
        return theirs / ours


def _figures(name, work):
    counts = {name: float(f"{count:.2g}") for name, count in work.counts.items()}
    return {"name": name, "seconds": float(f"{work.seconds:.4g}"), **counts}


def missed(row):
    return not all(each["met"] for each in [row, *row.get("rivals", [])])


class Bench(Track):
    def __init__(self, redis_port):
        super().__init__(redis_port)
        self.rows = []

    def compare(self, name, ours, *rivals, within=None, rounds=ROUNDS):
        """`within` is a limit in seconds."""
        ours = as_work(ours)
        self.race(ours, *(rival.work for rival in rivals), rounds=rounds)
        self.rows.append(
            _figures(name, ours)
            | {"within": within, "met": within is None or ours.seconds <= within}
            | {"rivals": [rival.against(name, ours) for rival in rivals]}
        )

    def compare_payloads(self, name, contenders, rounds=ROUNDS):
        """A row for a small and for a large payload. `contenders(payload)` gives ours, then the rivals."""
        self.compare(name, *contenders(SMALL), rounds=rounds)
        huge = as_work(contenders(HUGE)[0])
        tenfold = Tenfold("bytes", dataclasses.replace(huge, units=huge.units * 10))
        self.compare(f"{name}, 5 kB", *contenders(LARGE), tenfold, rounds=rounds)

    def note(self, sentence, met=True):
        self.rows.append({"note": sentence, "met": met})
