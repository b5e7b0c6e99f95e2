"""Small histories written out, to pin down what the checker refuses and what it excuses."""

import pytest
from redis.crc import key_slot

from tests.faults import checker, soak, terms
from tests.faults.history import History


def verdicts(check, *records):
    return ["excused" if each.excused else "violated" for each in check(History(records))]


def request(action, op, sent, at):
    return {"kind": "request", "action": action, "op": op, "sent": sent, "at": at, "status": 200, "tag": "t"}


def loss(cause, started, at, *, elsewhere=False, tag="t"):
    slot = key_slot(tag.encode()) + elsewhere
    return {"kind": "loss", "cause": cause, "started": started, "at": at, "slots": [slot, slot]}


def cart(sent, at, saw=None, left=None):
    return {"kind": "cart", "op": str(sent), "tag": "t", "sent": sent, "at": at, "saw": saw, "left": left}


def add(size, sent, at):
    return cart(sent, at, size - 1, size)


LOGIN = cart(0, 1, left=0)


def test_a_cart_may_hold_plants_whose_adding_got_no_answer():
    assert verdicts(checker.sessions, LOGIN, add(1, 2, 3), add(4, 6, 7)) == []


def test_overlapping_cart_writes_may_be_answered_in_either_order():
    assert verdicts(checker.sessions, LOGIN, add(2, 3, 4), add(1, 2, 9)) == []


def test_two_acknowledged_writes_from_one_version_are_a_lost_write():
    assert verdicts(checker.sessions, LOGIN, add(1, 2, 4), add(1, 3, 5)) == ["violated"]


def test_an_order_holds_all_that_was_added():
    assert verdicts(checker.sessions, LOGIN, add(1, 2, 3), add(2, 4, 5), cart(6, 7, saw=2)) == []
    assert verdicts(checker.sessions, LOGIN, add(1, 2, 3), add(2, 4, 5), cart(6, 7, saw=1)) == ["violated"]


ONLY_A_FAILOVER_AT_THAT_TIME_AND_PLACE = [
    (loss("failover", 2.5, 5), "excused"),
    (loss("failover", 3.5, 5), "violated"),  # The replica had the write.
    (loss("failover", 0, 1.5), "violated"),  # The write went to the new master.
    (loss("failover", 2.5, 5, elsewhere=True), "violated"),
    (loss("wipe", 4, 5), "violated"),  # A wipe leaves no older version.
]


@pytest.mark.parametrize(("lost", "verdict"), ONLY_A_FAILOVER_AT_THAT_TIME_AND_PLACE)
def test_what_excuses_an_older_cart(lost, verdict):
    assert verdicts(checker.sessions, LOGIN, add(1, 2, 3), add(1, 6, 7), lost) == [verdict]


@pytest.mark.parametrize(
    ("lost", "verdict"),
    [
        (loss("wipe", 4, 5), "excused"),
        (loss("wipe", 8, 9), "violated"),
        (loss("wipe", -2, -1), "violated"),
        (loss("failover", 4, 5), "violated"),
    ],
)
def test_a_session_may_vanish_only_in_a_loss_between_its_login_and_the_read(lost, verdict):
    assert verdicts(checker.sessions, LOGIN, cart(6, 7, saw=terms.GONE), lost) == [verdict]


def replaced_then_read(value, *, is_stored=True):
    write = {"kind": "cache write", "key": "t", "sent": 2, "at": 3, "is_stored": is_stored}
    return write, {"kind": "cache read", "key": "t", "at": 7, "value": value}


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_cache_may_miss_or_have_a_later_value_but_not_an_earlier_one(is_stored):
    for value, expected in [(None, []), (2, []), (4, []), (1, ["violated"])]:
        assert verdicts(checker.cache, *replaced_then_read(value, is_stored=is_stored)) == expected


@pytest.mark.parametrize(("lost", "verdict"), ONLY_A_FAILOVER_AT_THAT_TIME_AND_PLACE)
def test_what_excuses_a_stale_cache(lost, verdict):
    assert verdicts(checker.cache, *replaced_then_read(1), lost) == [verdict]


def test_a_failover_may_undo_the_deletion_that_followed_a_failed_cache_write():
    records = replaced_then_read(1, is_stored=False)
    assert verdicts(checker.cache, *records, loss("failover", 3.5, 5)) == ["excused"]
    assert verdicts(checker.cache, *records, loss("failover", 8, 9)) == ["violated"]


def test_no_loss_excuses_a_visit_that_moves_back():
    def visits(*pairs):
        return [{"kind": "visit", "user": user, "seen": seen} for user, seen in pairs]

    assert verdicts(checker.visits, *visits((1, 5), (2, 3), (1, 5), (1, 6))) == []
    assert verdicts(checker.visits, *visits((1, 5), (1, 4)), loss("wipe", 0, 9)) == ["violated"]


def hits(algorithm, *times):
    return [request(algorithm, str(at), at, at + 0.01) for at in times]


@pytest.mark.parametrize(
    ("algorithm", "within", "beyond"),
    [
        ("fixed", (1.5, 1.6, 1.7, 2.1, 2.2, 2.3), (2.1, 2.2, 2.3, 3.9)),
        ("sliding", (1.5, 1.6, 1.7, 1.8, 1.9, 6.6), (1.5, 1.6, 1.7, 1.8, 1.9, 6.4)),
        ("bucket", (1.5, 1.6, 1.7, 2.2), (1.5, 1.6, 1.7, 2.0)),
    ],
)
def test_each_algorithm_is_held_to_its_own_bound(algorithm, within, beyond):
    assert verdicts(checker.limits, *hits(algorithm, *within)) == []
    assert verdicts(checker.limits, *hits(algorithm, *beyond)) == ["violated"]
    assert verdicts(checker.limits, *hits(algorithm, *beyond), loss("wipe", 0, 1)) == ["violated"]
    wipe = loss("wipe", beyond[-2] + 0.05, beyond[-2] + 0.06)
    assert verdicts(checker.limits, *hits(algorithm, *beyond), wipe) == ["excused"]


def test_a_slow_request_may_have_been_counted_in_an_earlier_window():
    assert verdicts(checker.limits, request("fixed", "slow", 1, 3), *hits("fixed", 2.1, 2.2, 2.3)) == []


def holder(op, asked, granted, leaving=None, held_at=0):
    taken = {
        "kind": "lock taken",
        "op": op,
        "tag": "t",
        "asked": asked,
        "fence": granted * 1e6,
        "at": granted,
    }
    return [
        taken,
        *([{"kind": "lock leaving", "op": op, "at": leaving, "held_at": held_at}] if leaving else []),
    ]


def test_a_lock_may_pass_on_after_a_release_or_a_lease_but_not_before():
    lease = terms.LOCK_LEASE
    second = holder("b", 10, 10 + lease / 2)
    assert verdicts(checker.locks, *holder("a", 10, 10, leaving=10 + lease / 4), *second) == []
    assert verdicts(checker.locks, *holder("a", 10 - lease, 10 - lease, leaving=20), *second) == []
    assert verdicts(checker.locks, *holder("a", 10, 10), *second) == ["violated"]
    assert verdicts(checker.locks, *holder("a", 5, 10, 10 + lease, held_at=10 + lease), *second) == [
        "violated"
    ]
    assert verdicts(checker.locks, *holder("a", 10, 10), *second, loss("wipe", 10.1, 10.2)) == ["excused"]


def test_no_loss_excuses_a_fence_that_falls():
    late, early = holder("late", 20, 20)[0] | {"fence": 5e6}, holder("early", 10, 10)[0]
    assert verdicts(checker.locks, early, late, loss("wipe", 15, 16)) == ["violated"]


PLACED, DONE = terms.state(1), terms.state(1, "delivered", mailed=True)
STRAY = terms.state(1, "packed")


def delivered(*states, commits=(PLACED, DONE)):
    """The order commits these changes, and those arrive."""
    sinks = ("stream", "subscriber", "receipt", "channel", "page", "job", "Celery worker")
    return [
        {"kind": "page opened", "order": 1, "after": 0},
        *({"kind": "commit", **each} for each in commits),
        *(
            {"kind": "delivery", "sink": sink, "seq": seq, **each}
            for sink in sinks
            for seq, each in enumerate(states, 1)
        ),
    ]


@pytest.mark.parametrize(
    ("records", "broken"),
    [
        (delivered(PLACED, DONE), set()),
        (delivered(PLACED), {"events", "channels"}),
        (delivered(DONE), {"events", "jobs", "tasks", "channels"}),
        (delivered(PLACED, commits=[PLACED]), {"jobs", "tasks"}),
        (delivered(DONE, PLACED), {"order", "channels"}),
        (delivered(PLACED, DONE, PLACED), {"once", "channels"}),
        (delivered(PLACED, DONE, STRAY), {"rollbacks", "channels"}),
    ],
)
def test_no_loss_excuses_what_lives_in_sql(records, broken):
    history = History([*records, loss("wipe", 0, 99) | {"slots": [0, 16383]}])
    assert {each.promise for each in checker.check(history) if not each.excused} - {"recovery"} == broken


def test_a_page_gets_only_what_follows_its_cursor():
    _, *others = delivered()
    opened = {"kind": "page opened", "order": 1, "after": 1}
    for seq, expected in [(2, []), (1, ["violated"])]:
        event = {"kind": "delivery", "sink": "page", "seq": seq, **DONE}
        assert verdicts(checker.channels, opened, *others, event) == expected


def test_an_acknowledged_order_must_have_committed():
    assert verdicts(checker.events, {"kind": "ordered", **terms.state(3)}) == ["violated"]


def test_a_job_in_redis_may_be_lost_only_with_redis():
    push = request("notice", "n", 5, 6)
    assert verdicts(checker.redis_jobs, push, loss("wipe", 1, 2)) == ["violated"]
    assert verdicts(checker.redis_jobs, push, loss("wipe", 7, 8)) == ["excused"]
    assert verdicts(checker.redis_jobs, push, {"kind": "delivery", "sink": "notice", "op": "n"}) == []


def test_a_run_in_which_nothing_happened_does_not_pass():
    assert verdicts(checker.check, {"kind": "calm", "clients_recovered": True}) == ["violated"]


def test_memory_that_creeps_after_warming_up_is_not_flat():
    def samples(megabytes):
        return [{"kind": "sample", "gauges": {"web MB": each}} for each in megabytes]

    assert verdicts(soak.flatness, *samples([50, 70, 70, 90, 70])) == []
    assert verdicts(soak.flatness, *samples([50, 70, 71, 72, 73])) == ["violated"]
