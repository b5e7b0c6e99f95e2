import heapq
import io
import json
import math
import random
import time
from fractions import Fraction

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F

from django_redisops.models import QueueMessage
from django_redisops.ops.capacity import plan_capacity
from django_redisops.queues import Queue, unregister
from django_redisops.queues.store import Tally

EXAMPLE = "--messages 100 --interval 1800 --handling 180 --wait 20 --service-level 80"


def capacity(arguments):
    call_command("redisops_capacity", *arguments.split(), stdout=(out := io.StringIO()))
    return json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()


def test_the_textbook_example():
    plan = capacity(f"{EXAMPLE} --json")
    assert plan["consumers"] == 14
    assert plan["service_level"] == pytest.approx(0.888, abs=0.001)
    assert [row["consumers"] for row in plan["neighbours"]] == [12, 13, 14, 15, 16]
    (answer,) = [line for line in capacity(EXAMPLE).splitlines() if line.startswith(">")]
    assert answer.split() == [">", "14", "88.84%", "7.836", "s", "0.44", "71.4%"]


@pytest.mark.parametrize("load", [1, 7, 150, 3000])
def test_it_agrees_with_the_formula_in_exact_arithmetic(load):
    plan = plan_capacity(messages=load * 500, interval=1, handling="2ms", wait=0, service_level=90)
    n, term, below = plan.consumers, math.factorial(plan.consumers), 0
    for k in range(1, n + 1):  # Each term is n! * load**k / k!
        below, term = below + term, term * load // k
    queued = Fraction(term * n, n - load)
    assert plan.answer.wait_probability == pytest.approx(float(queued / (below + queued)), rel=1e-9)
    assert all((row.service_level >= 0.9) == (row.consumers >= n) for row in plan.neighbours)


@pytest.mark.parametrize(("rate", "handling", "wait"), [(100 / 1800, 180, 20), (2000, 0.002, 0.001)])
def test_a_simulation_confirms_the_answer_and_that_one_fewer_misses(rate, handling, wait):
    plan = plan_capacity(messages=rate, interval=1, handling=handling, wait=wait, service_level=85)
    for row in plan.neighbours:
        if plan.consumers - row.consumers not in {0, 1}:
            continue
        chance, free_at, now, waits = random.Random(7), [0.0] * row.consumers, 0.0, []
        for _ in range(300_000):
            now += chance.expovariate(rate)
            start = max(now, free_at[0])
            heapq.heapreplace(free_at, start + chance.expovariate(1 / handling))
            waits.append(start - now)
        level = sum(each <= wait for each in waits) / len(waits)
        assert level == pytest.approx(row.service_level, abs=0.015)
        assert (level >= 0.85) == (row is plan.answer)
        assert sum(waits) / len(waits) == pytest.approx(row.mean_wait, rel=0.1)
        assert sum(waits) / now == pytest.approx(row.queue_length, rel=0.1)


def test_millions_of_consumers_approach_the_square_root_rule():
    plan = plan_capacity(messages=9e6, interval=1, handling=1, wait=0, service_level=80)
    assert (plan.consumers - 9e6) / 3000 == pytest.approx(1.0615, abs=0.002)  # Halfin and Whitt's limit.


def test_a_whole_load_is_not_rounded_into_keeping_up():
    assert plan_capacity(messages=100, interval=1, handling=0.29).neighbours[0].consumers == 30


def test_no_traffic_needs_one_consumer():
    assert plan_capacity(messages=0, interval=1, handling=1).consumers == 1


def test_max_queue_adds_consumers():
    plan = capacity(f"{EXAMPLE} --max-queue 0.1 --json")
    assert plan["consumers"] == 16
    assert plan["queue_length"] <= 0.1 < plan["neighbours"][1]["queue_length"]


@pytest.mark.parametrize("level", ["80", "80%", "0.8"])
def test_figures_as_people_type_them(level):
    typed = f"--messages 4,800 --interval 1D --handling 3min --wait 20000ms --service-level {level} --json"
    assert capacity(typed)["consumers"] == 14


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "Give messages, interval and handling"),
        ("--messages 5 --handling 1", "together"),
        (f"{EXAMPLE} --service-level 100", "below 100%"),
        (f"{EXAMPLE} --messages nan", "messages must be"),
        (f"{EXAMPLE} --messages -1", "messages must be"),
        (f"{EXAMPLE} --messages 1e300", "the limit is"),
        (f"{EXAMPLE} --interval 0", "interval must be"),
        (f"{EXAMPLE} --handling 3weeks", "handling must be"),
        (f"{EXAMPLE} --max-queue 0", "max queue must be"),
        ("--queue nope", "No queue is named 'nope'"),
    ],
)
def test_bad_figures_are_named(arguments, complaint):
    with pytest.raises(CommandError, match=complaint):
        capacity(arguments)


@pytest.fixture(params=["sql", "redis"])
def queue(request, db):
    yield Queue("measured", store=request.param)
    unregister("measured")


def test_a_queue_is_sized_for_its_busiest_minute(queue):
    with pytest.raises(CommandError, match="nothing to measure"):
        capacity("--queue measured")
    minute = int(time.time() // 60)
    queue.store_for(None).record(Tally(minute - 9, 500, 100, 600_000_000))
    queue.store_for(None).record(Tally(minute - 1, 200, 0, 1_000_000_000))
    plan = capacity("--queue measured --json")
    assert (plan["arrival_rate"], plan["handling"], plan["consumers"]) == (10, 2, 21)
    assert capacity("--queue measured --minutes 5 --json")["handling"] == 5
    assert capacity("--queue measured --messages 1 --interval 1 --json")["load"] == 2


@pytest.mark.parametrize("queue", ["sql"], indirect=True)
def test_a_backlog_reveals_arrivals_that_workers_did_not_keep_up_with(queue):
    queue.store_for(None).record(Tally(int(time.time() // 60), 6, 0, 60_000_000))
    queue.push_many(range(1000))
    QueueMessage.objects.update(due_us=F("due_us") - 1000 * 10**6)
    assert plan_capacity(queue=queue).arrival_rate == pytest.approx(1, rel=0.05)
