"""Looking at limits, and lifting them."""

import heapq
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from django_redisops.conf import whole_number
from django_redisops.core import Command, Op, Pipeline, arun, raise_first_error, run
from django_redisops.ratelimit import budgets
from django_redisops.ratelimit.budgets import Decision


@dataclass(frozen=True, slots=True)
class RefusedCaller:
    key: str
    name: str
    refusals: int
    id: str = field(repr=False)  # For `reset_refused`. It can go through a form.


def decision_for(request: Any) -> Decision | None:
    """What this request's enforced limits decided, or None if none has judged it."""
    admission = getattr(request, "_redisops_admit", None)
    return None if admission is None else admission.decision


def reset_request(request: Any) -> None:
    """Refill the budgets that this request drew on, as after a correct password."""
    if admission := getattr(request, "_redisops_admit", None):
        run(admission.reset())


async def areset_request(request: Any) -> None:
    if admission := getattr(request, "_redisops_admit", None):
        await arun(admission.reset())


def most_refused(count: int = 20) -> list[RefusedCaller]:
    """Who was refused most since midnight UTC, worst first. Observed limits count too."""
    return run(_most_refused(count))


async def amost_refused(count: int = 20) -> list[RefusedCaller]:
    return await arun(_most_refused(count))


def reset_refused(id: str) -> None:
    """Refill the budget of a `RefusedCaller`, and take it off the list."""
    run(_reset_refused(id))


async def areset_refused(id: str) -> None:
    await arun(_reset_refused(id))


def _most_refused(count: int) -> Op[list[RefusedCaller]]:
    count, shards = whole_number(count, "count"), budgets.shards()
    last = min(count, 1000) - 1
    reads = [
        Command("ZRANGE", shard.tally, 0, last, "REV", "WITHSCORES", repeatable=True) for shard in shards
    ]
    found = []
    for number, reply in enumerate(raise_first_error((yield Pipeline(reads)))):
        for member, score in zip(reply[::2], reply[1::2], strict=True):
            budget = member.decode().removeprefix(shards[number].budgets)
            name, _, caller = budget.partition("|")
            caller = unquote(caller.removeprefix("!"))
            found.append(RefusedCaller(caller, unquote(name), int(score), f"{number}|{budget}"))
    return heapq.nlargest(count, found, key=lambda caller: caller.refusals)


def _reset_refused(id: str) -> Op[None]:
    number, _, budget = str(id).partition("|")
    shard = {str(index): shard for index, shard in enumerate(budgets.shards())}.get(number)
    if shard is None or "|" not in budget:
        raise ValueError(f"{id!r} is not the id of a refused caller.")
    key = shard.budgets + budget
    commands = [Command("DEL", key, repeatable=True), Command("ZREM", shard.tally, key, repeatable=True)]
    raise_first_error((yield Pipeline(commands)))
