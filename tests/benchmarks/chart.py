"""The headline ratios as bars on a logarithmic scale."""

import math
from html import escape

from tests.benchmarks.wording import times

# The label, then the section, row and peer that it shows.
HEADLINES = [
    ("Middlewares, WSGI, reading", "request", "WSGI, sync view, reading", "locked peers"),
    ("Middlewares, WSGI, writing", "request", "WSGI, sync view, writing", "locked peers"),
    ("Middlewares, ASGI, writing", "request", "ASGI, async view, writing", "locked peers"),
    ("Whole writing request, 1 ms to Redis", "servers", "gunicorn, delayed, writing", "locked peers"),
    ("Limit check", "ratelimit", "`hit`, fixed", "throttled-py"),
    ("Limit check", "ratelimit", "`hit`, fixed", "django-ratelimit"),
    ("Lock and release", "locks", "`with Lock`", "redis-py"),
    ("Cache read", "cache", "`get`", "django-redis"),
    ("Drain visits", "visits", "Drain 100,000 to `LastVisit`", "one UPDATE each"),
    ("Run a job, SQL", "queues", "Run a job, SQL", "PGQueuer"),
    ("Run a job, Redis", "queues", "Run a job, Redis", "Huey"),
    ("Run a Django task", "tasks", "Run a task, SQL", "django-ox"),
    ("Write an outbox event", "outbox", "`publish`", "django-jaiminho"),
    ("Relay to a stream", "outbox", "Relay to a stream", "django-jaiminho"),
    ("Relay a Celery task", "outbox", "Relay a Celery task", "django-celery-outbox"),
    ("Publish a realtime event", "realtime", "`publish`", "django-eventstream"),
    ("One event to 1,000 clients", "realtime", "SSE, one event to 1,000 clients", "django-eventstream"),
]
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
WIDTH, LEFT, RIGHT, TOP, STEP = 860, 390, 790, 78, 26
# It paints its own background, since the page around it may not follow the reader's scheme.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 } .ratio { font-weight: 600 } .quiet { fill: #59636e }
.paper { fill: #fff } .bar { fill: #54aeff } .grid { stroke: #d1d9e0 } .ink { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .quiet { fill: #9198a1 }
  .paper { fill: #0d1117 } .bar { fill: #1f6feb } .grid { stroke: #30363d } .ink { stroke: #f0f6fc }
}
"""


def _bars(sections):
    for label, section, name, peer in HEADLINES:
        if section in sections:
            (row,) = (row for row in sections[section]["rows"] if row.get("name") == name)
            (rival,) = (rival for rival in row["rivals"] if rival["name"] == peer)
            yield label, peer, rival["ratio"]


def _text(x, y, words, style="", anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(sections):
    bars = list(_bars(sections))
    ratios = [1, 2, *(ratio for _, _, quartiles in bars for ratio in quartiles)]
    least = max(tick for tick in TICKS if tick <= min(ratios))
    most = min(tick for tick in TICKS if tick >= max(ratios))
    bottom = TOP + STEP * len(bars)

    def x(ratio):
        return round(LEFT + (RIGHT - LEFT) * math.log(ratio / least, most / least), 1)

    parts = [
        f'<rect class="paper" width="{WIDTH}" height="{bottom + 16}" rx="8"/>',
        _text(20, 28, "How many times faster than the peer", "title"),
        _text(20, 47, "Medians on a logarithmic scale. Lines span the quartiles.", "quiet"),
    ]
    for tick in (tick for tick in TICKS if least <= tick <= most):
        parts.append(f'<path class="{"ink" if tick == 1 else "grid"}" d="M{x(tick)} {TOP - 4}V{bottom}"/>')
        parts.append(_text(x(tick), TOP - 10, f"{tick:g}x", "quiet", "middle"))
    for number, (label, peer, (low, ratio, high)) in enumerate(bars):
        y, (start, end) = TOP + STEP * number + STEP // 2, sorted([x(1), x(ratio)])
        parts += [
            _text(20, y + 4, label),
            _text(LEFT - 12, y + 4, peer, "quiet", "end"),
            f'<rect class="bar" x="{start}" y="{y - 8}" width="{end - start:.1f}" height="16"/>',
            f'<path class="ink" d="M{x(low)} {y}H{x(high)}"/>',
            _text(max(x(high), x(1)) + 7, y + 4, f"{times(ratio)}x", "ratio"),
        ]
    size = f'width="{WIDTH}" height="{bottom + 16}" viewBox="0 0 {WIDTH} {bottom + 16}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', f"<style>{STYLE}</style>", *parts, "</svg>\n"]
    )
