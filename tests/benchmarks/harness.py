"""Timing rivals fairly, and reporting each target as a ratio."""

import statistics
import time
from dataclasses import dataclass


def race(contenders, *, calls, rounds=15):
    """Seconds per call of each named function, once per round.

    The contenders take turns within a round, so a noisy moment hits them alike.
    """
    samples = {name: [] for name in contenders}
    for number in range(rounds + 1):
        for name, function in contenders.items():
            started = time.perf_counter()
            for _ in range(calls):
                function()
            if number:  # The first round warms up.
                samples[name].append((time.perf_counter() - started) / calls)
    return samples


@dataclass
class Result:
    """`ours` and `theirs` are seconds per unit of work, paired by round.

    A missed `target` fails the benchmark. A `goal` has not been reached yet, and is only reported.
    """

    name: str
    peer: str
    ours: list
    theirs: list
    target: float | None
    goal: float | None = None

    @property
    def ratios(self):
        return sorted(theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True))

    @property
    def ratio(self):
        return statistics.median(self.ratios)

    @property
    def met(self):
        return self.target is None or self.ratio >= self.target

    def __str__(self):
        ours, theirs = statistics.median(self.ours) * 1e6, statistics.median(self.theirs) * 1e6
        low, high = self.ratios[len(self.ratios) // 4], self.ratios[-1 - len(self.ratios) // 4]
        verdict = "" if self.target is None else f", target {self.target}x {'met' if self.met else 'MISSED'}"
        if self.goal is not None:
            verdict += f", goal {self.goal}x {'met' if self.ratio >= self.goal else 'missed'}"
        return (
            f"{self.name}: {ours:,.1f} us, {self.peer} {theirs:,.1f} us: "
            f"{self.ratio:.2f}x (quartiles {low:.2f} to {high:.2f}){verdict}"
        )
