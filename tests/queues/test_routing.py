from collections import Counter

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_redisops.queues import Queue

KEYS = [f"user:{n}" for n in range(10_000)]


def routes(keys=KEYS, **options):
    router = Queue("routed", register=False, **options).router
    return [router.shard(key, None if callable(router.rule) else key, None) for key in keys]


def test_a_fifth_shard_takes_about_a_fifth_of_the_keys():
    moved = [
        after for before, after in zip(routes(shards=4), routes(shards=5), strict=True) if before != after
    ]
    assert set(moved) == {4}
    assert 0.17 < len(moved) / len(KEYS) < 0.23


@pytest.mark.parametrize("router", ["hash", "random"])
def test_weights_hold(router):
    counts = Counter(routes(shards=4, weights=[1, 0.5, 0, 2.5], router=router))
    assert [counts[shard] / len(KEYS) for shard in range(4)] == pytest.approx(
        [0.25, 0.125, 0, 0.625], abs=0.03
    )


def test_modulus_and_functions():
    assert routes(["7", "-1", "12"], shards=4, router="modulus") == [3, 3, 0]
    assert routes(["a", "abcde"], shards=4, router=len) == [1, 1]
    assert routes(shards=4, router=str) == routes(shards=4)


def test_every_process_routes_alike(processes):
    code = (
        "from tests.queues.test_routing import *; print(routes(shards=7), routes(shards=7, router='modulus'))"
    )
    assert processes.python(code).finish() == f"{routes(shards=7)} {routes(shards=7, router='modulus')}\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": "mongo"}, "store must be"),
        ({"retries": 3}, "retries must list"),
        ({"retries": [], "retry_forever": True}, "there is none"),
        ({"ordered": True, "order": "lifo"}, "lifo"),
        ({"ordered": True, "shards": 2, "router": "random"}, "random"),
        ({"shards": 2, "weights": [1]}, "each of 2 shards"),
        ({"shards": 1000}, "at most 256"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Queue("bad", **options)


def test_conflicting_declarations_and_pushes_are_refused(declare):
    queue = declare(shards=2, ordered=True)
    with pytest.raises(ImproperlyConfigured, match="already declared"):
        Queue("WORK")
    with pytest.raises(ImproperlyConfigured, match="already has the handler"):
        queue.handler(print)
    with pytest.raises(ValueError, match="no priority"):
        queue.push(1, priority=1, shard_key=1)
    with pytest.raises(ValueError, match="needs a shard_key"):
        queue.push(1)
