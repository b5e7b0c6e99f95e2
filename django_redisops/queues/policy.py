"""A queue's options, checked, and the retry ladder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django_redisops.conf import flag, seconds, seconds_or_zero, whole_number

MAX_SHARDS = 256
MAX_PRIORITY = 1_000_000_000
MAX_CRASHES = 3
POLL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Policy:
    store: str
    retries: tuple[float, ...]
    retry_forever: bool
    lease: float
    lifo: bool
    ordered: bool
    shards: int
    dead_max_age: float | None
    dead_max_count: int | None

    def retry_delay(self, failures: int) -> float | None:
        """How long a message waits after this many failures, or None if it has no tries left."""
        if failures <= len(self.retries):
            return self.retries[failures - 1]
        return self.retries[-1] if self.retry_forever else None


def choice(value: object, name: str, *choices: str) -> str:
    if (word := str(value).strip().lower()) not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return word


def parse_policy(**given: Any) -> Policy:
    retries, age, count = given["retries"], given["dead_max_age"], given["dead_max_count"]
    if isinstance(retries, str):
        retries = [step for step in retries.split(",") if step.strip()]
    if not isinstance(retries, Sequence):
        raise ValueError(
            f"retries must list the wait before each retry, such as [10, 60, 600]; got {retries!r}."
        )
    policy = Policy(
        store=choice(given["store"], "store", "sql", "redis"),
        retries=tuple(seconds_or_zero(step, "each step of retries") for step in retries),
        retry_forever=flag(given["retry_forever"]),
        lease=seconds(given["lease"], "lease"),
        lifo=choice(given["order"], "order", "fifo", "lifo") == "lifo",
        ordered=flag(given["ordered"]),
        shards=whole_number(given["shards"], "shards"),
        dead_max_age=None if age is None else seconds(age, "dead_max_age"),
        dead_max_count=None if count is None else whole_number(count, "dead_max_count", least=0),
    )
    if policy.shards > MAX_SHARDS:
        raise ValueError(f"shards must be at most {MAX_SHARDS}; got {policy.shards}.")
    if policy.retry_forever and not policy.retries:
        raise ValueError("retry_forever repeats the last step of retries, and there is none.")
    if policy.ordered and policy.lifo:
        raise ValueError('an ordered queue cannot have order="lifo".')
    return policy
