"""Publishing a run: the stored figures, and the tables and chart that are made from them."""

import json
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from tests.benchmarks import chart, wording

# The files of benchmarks, in the order of the page.
SECTIONS = (
    *("request", "servers", "ratelimit", "sessions", "locks", "cache", "visits", "queues", "tasks"),
    *("outbox", "tracking", "backlogs", "realtime", "ops"),
)
PACKAGES = (
    *("Django", "redis", "hiredis", "psycopg", "gunicorn", "uvicorn", "django-redis", "django-ratelimit"),
    *("throttled-py", "djangorestframework", "pgqueuer", "huey", "django-ox", "django-jaiminho"),
    *("django-celery-outbox", "django-eventstream"),
)
DOCS = Path(__file__).parents[2] / "docs"
FIGURES = Path(__file__).with_name("figures.json")
HEAD = "| Work | Ours | Sends | Peer | Times faster | Floor | At 10x |\n|---|--:|---|---|---|---|---|"


def environment():
    def version_of(program):
        return re.search(r"\d+(\.\d+)+", subprocess.check_output([program, "--version"], text=True))[0]

    processor = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    installed = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions()}
    versions = [f"{name} {installed[name.lower()]}" for name in PACKAGES if name.lower() in installed]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}, Redis {version_of('redis-server')} and "
        f"PostgreSQL {version_of('initdb')}, with {', '.join(versions)}"
    )


def _aside(text):
    return f", {text}" if text else ""


def _table_row(row):
    def cell(kind, describe):
        return "<br>".join(describe(rival) for rival in row["rivals"] if rival["kind"] == kind)

    def named(rival):
        return f"{rival['name']} {wording.duration(rival['seconds'])}"

    def ratio(rival):
        return f"{wording.times(rival['ratio'][1])}x"

    def against_peer(rival):
        plain_target = rival["target"] == 1 and rival["met"] and not rival["goal"]
        spread = wording.spread(rival).replace(ratio(rival), f"**{ratio(rival)}**", 1)
        return spread + ("" if plain_target else _aside(wording.verdict(rival)))

    cells = [
        row["name"],
        wording.duration(row["seconds"]) + _aside(wording.deadline(row)),
        wording.traffic(row),
        cell("peer", named) or "none",
        cell("peer", against_peer),
        cell("floor", lambda rival: f"{named(rival)}: {ratio(rival)}{_aside(wording.verdict(rival))}"),
        cell("growth", lambda rival: f"{rival['name']}: {ratio(rival)}{'' if rival['met'] else ' MISSED'}"),
    ]
    return f"| {' | '.join(cells)} |"


def _section(section):
    title, introduction = section["about"].strip().split("\n\n", 1)
    table = "\n".join([HEAD, *(_table_row(row) for row in section["rows"] if "note" not in row)])
    notes = "\n".join(wording.lines(row)[0] for row in section["rows"] if "note" in row)
    return "\n\n".join(filter(None, [f"### {title}", introduction, table, notes]))


def tables(sections):
    places = {}
    for section in sections.values():
        places.setdefault(section["environment"], []).append(section["about"].partition("\n")[0])
    measured = [
        f"{'; '.join(titles) + ': measured' if len(places) > 1 else 'Measured'} on {place}."
        for place, titles in places.items()
    ]
    return "\n\n".join([*measured, *map(_section, sections.values())])


def publish(fresh, figures=FIGURES, docs=DOCS):
    """Replace these sections, each with its `about`, `environment` and `rows`, and keep the others."""
    known = (json.loads(figures.read_text()) if figures.exists() else {}) | fresh
    sections = {name: known[name] for name in SECTIONS if name in known}
    page = docs / "benchmarks.md"
    before, _, after = re.split(r"(?<=<!-- figures -->\n)(.*)(?=<!-- end -->)", page.read_text(), flags=re.S)
    page.write_text(f"{before}\n{tables(sections)}\n\n{after}")
    (docs / "images/speed.svg").write_text(chart.draw(sections))
    figures.write_text(json.dumps(sections, ensure_ascii=False).replace('{"name"', '\n{"name"') + "\n")
