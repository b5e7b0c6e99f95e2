"""The benchmarks' own instruments."""

import json
import time
from xml.etree import ElementTree

import pytest
from django.contrib.auth.models import User

from django_redisops.core import Command
from tests.benchmarks import page, wording
from tests.benchmarks.goals import OUT_OF_REACH
from tests.benchmarks.harness import Bench, Floor, Peer, Tenfold, Tenth, missed
from tests.benchmarks.timing import Work


def lasting(seconds, units=1, **options):
    return Work(lambda: seconds, units, clocked=True, **options)


def row_of(ours, *rivals, **options):
    bench = Bench(redis_port=0)
    bench.compare("Work", ours, *rivals, rounds=3, **options)
    return bench.rows[0]


@pytest.mark.parametrize(
    ("kind", "theirs", "target", "ratio", "met"),
    [
        (Peer, (6, 1), 3, 3, True),
        (Peer, (5, 1), 3, 2.5, False),
        (Peer, (1, 1), None, 0.5, False),
        (Floor, (1, 1), None, 2, True),
        (Floor, (1, 1), 1.5, 2, False),
        (Tenfold, (20, 10), None, 1, True),
        (Tenfold, (200, 10), None, 10, False),
        (Tenth, (0.1, 0.1), None, 2, False),
    ],
)
def test_ratios_are_judged(kind, theirs, target, ratio, met):
    row = row_of(lasting(2), kind("rival", lasting(*theirs), target))
    assert (row["rivals"][0]["ratio"][1], missed(row)) == (ratio, not met)


def test_a_target_out_of_reach_becomes_a_goal(monkeypatch):
    monkeypatch.setitem(OUT_OF_REACH, ("Work", "rival"), 2)
    (rival,) = row_of(lasting(2), Peer("rival", lasting(5), 3))["rivals"]
    assert (rival["met"], wording.verdict(rival)) == (True, "at least 2x, goal 3x missed")
    (rival,) = row_of(lasting(2), Peer("rival", lasting(6), 3))["rivals"]
    assert wording.verdict(rival) == "at least 2x, goal 3x"


def test_a_baseline_is_taken_off_and_a_deadline_holds():
    row = row_of(lasting(5, less=lasting(3)), within=1)
    assert (row["seconds"], missed(row)) == (2, True)


def test_work_that_is_not_done_fails():
    with pytest.raises(AssertionError, match="did not do its work"):
        row_of(Work(time.time, check=lambda: False))


@pytest.mark.only_on("postgresql")
@pytest.mark.django_db
def test_round_trips_and_queries_are_counted(plain_redis, client):
    def pipeline():
        client.pipeline(transaction=False).set("a", "x" * 200_000).get("a").execute()

    ping = Command("PING")
    works = [Work(call) for call in (ping.perform, ping.aperform, pipeline, User.objects.exists)]
    bench = Bench(plain_redis.port)
    with bench.loop:
        bench.race(*works, rounds=1)
    assert [(work.counts["trips"], work.counts["queries"]) for work in works] == [(1, 0)] * 3 + [(0, 1)]


def test_publishing_replaces_only_the_sections_that_ran(tmp_path):
    (tmp_path / "images").mkdir()
    (text := tmp_path / "benchmarks.md").write_text("Method\n<!-- figures -->\nstale\n<!-- end -->\nLast\n")

    def publish(section, name, peer, seconds):
        rows = [row_of(lasting(1), Peer(peer, lasting(seconds))) | {"name": name}]
        fresh = {section: {"about": f"{section}\n\nWords.", "environment": "a machine", "rows": rows}}
        page.publish(fresh, tmp_path / "figures.json", tmp_path)

    publish("cache", "`get`", "django-redis", 7)
    publish("locks", "`with Lock`", "redis-py", 3)
    publish("cache", "`get`", "django-redis", 0.5)
    wanted = ["Method", "a machine", "### locks", "**3.00x**", "### cache", "**0.50x**", "MISSED", "Last"]
    assert sorted(wanted, key=text.read_text().index) == wanted
    assert not any(gone in text.read_text() for gone in ("stale", "7.00x"))
    labels = set(ElementTree.parse(tmp_path / "images/speed.svg").getroot().itertext())
    assert labels & {"3.00x", "0.50x", "7.00x"} == {"3.00x", "0.50x"}


def test_the_page_has_a_section_for_each_file_and_shows_the_stored_figures():
    files = {path.stem.removeprefix("bench_") for path in page.FIGURES.parent.glob("bench_*.py")}
    assert files == set(page.SECTIONS)
    assert page.tables(json.loads(page.FIGURES.read_text())) in (page.DOCS / "benchmarks.md").read_text()
