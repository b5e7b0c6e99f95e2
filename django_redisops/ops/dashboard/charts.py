"""The geometry of the charts. Numbers leave as text, or a template would localise them into broken SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django_redisops.ops.wording import figure
from django_redisops.queues import Minute, QueueStats

STATES = ("running", "ready", "retrying", "delayed")
_GAP = 0.2
_LEAST_VISIBLE = 0.02


@dataclass(frozen=True, slots=True)
class Box:
    """Percentages of the plot."""

    kind: str
    x: str
    y: str
    width: str
    height: str
    minute: Minute | None = None


@dataclass(frozen=True, slots=True)
class Chart:
    boxes: list[Box]
    top: str
    middle: str
    ticks: list[tuple[str, datetime]]
    done: int
    failed: int


def throughput_chart(minutes: Sequence[Minute]) -> Chart:
    top, step = _round_up(max(each.done + each.failed for each in minutes)), 1 / len(minutes)
    boxes = []
    for at, minute in enumerate(minutes):
        y = 1.0
        for kind, count in (("failed", minute.failed), ("done", minute.done)):
            if count:
                y -= (height := max(count / top, _LEAST_VISIBLE))
                shape = ((at + _GAP / 2) * step, y, step * (1 - _GAP), height)
                boxes.append(_box(kind, shape, minute))
    ticks = [
        (_percent((at + 0.5) * step), minute.start)
        for at, minute in enumerate(minutes)
        if minute.start.minute % 15 == 0
    ]
    done, failed = sum(each.done for each in minutes), sum(each.failed for each in minutes)
    return Chart(boxes, figure(top), figure(top / 2), ticks, done, failed)


def depth_bar(stats: QueueStats, deepest: int) -> list[Box]:
    """A queue's messages by state, on the scale of the deepest queue."""
    boxes, x = [], 0.0
    for state in STATES:
        if count := getattr(stats, state):
            width = max(count / deepest * (1 - len(STATES) * _LEAST_VISIBLE), _LEAST_VISIBLE)
            boxes.append(_box(state, (x, 0, width, 1)))
            x += width
    return boxes


def age_bar(age: float | None, limit: float) -> list[Box]:
    """How much of the time that it may wait the oldest message has used."""
    if age is None:
        return []
    return [_box("failed" if age > limit else "ready", (0, 0, min(max(age / limit, _LEAST_VISIBLE), 1), 1))]


def _box(kind: str, shape: tuple[float, float, float, float], minute: Minute | None = None) -> Box:
    x, y, width, height = map(_percent, shape)
    return Box(kind, x, y, width, height, minute)


def _percent(share: float) -> str:
    return f"{share:.2%}"


def _round_up(peak: int) -> int:
    """A top for the axis whose half is a round number too."""
    unit = 10 ** int(math.log10(max(peak, 1)))
    return next(top for step in (1, 2, 3, 4, 6, 8, 10) if (top := step * unit) >= peak and top % 2 == 0)
