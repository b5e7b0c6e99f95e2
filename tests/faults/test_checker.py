"""Small histories written out, to pin down what the checker refuses and what it excuses."""

import pytest
from redis.crc import key_slot

from tests.faults import checker, terms
from tests.faults.history import History


def verdicts(check, *records):
    return ["excused" if each.excused else "violated" for each in check(History(records))]


def request(action, op, sent, at, status=200, tag="t"):
    return {
        "kind": "request",
        "action": action,
        "op": op,
        "sent": sent,
        "at": at,
        "status": status,
        "tag": tag,
    }


def loss(cause, started, at, *, elsewhere=False, tag="t"):
    slot = key_slot(tag.encode()) + elsewhere
    return {"kind": "loss", "cause": cause, "started": started, "at": at, "slots": [slot, slot]}


def write(op, head, sent, at, status=200):
    return request("session", op, sent, at, status), {"kind": "session read", "op": op, "head": head}


LOGIN = request("login", "login", 0, 1)


def test_session_writes_without_an_answer_may_or_may_not_have_happened():
    kept, dropped = write("a", "login", 2, 3, None), write("b", "a", 4, 5, 503)
    assert verdicts(checker.sessions, LOGIN, *kept, *dropped, *write("c", "a", 6, 7)) == []


def test_overlapping_session_writes_may_be_answered_in_either_order():
    assert verdicts(checker.sessions, LOGIN, *write("a", "login", 2, 9), *write("b", "a", 3, 4)) == []


def test_two_acknowledged_writes_from_one_version_are_a_lost_write():
    assert verdicts(checker.sessions, LOGIN, *write("a", "login", 2, 4), *write("b", "login", 3, 5)) == [
        "violated"
    ]


@pytest.mark.parametrize(
    ("lost", "verdict"),
    [
        (loss("failover", 2.5, 5), "excused"),
        (loss("failover", 3.5, 5), "violated"),  # The replica had the write.
        (loss("failover", 0, 1.5), "violated"),  # The write went to the new master.
        (loss("failover", 2.5, 5, elsewhere=True), "violated"),
        (loss("wipe", 4, 5), "violated"),  # A wipe leaves no older version.
    ],
)
def test_only_a_failover_at_that_time_and_place_excuses_an_older_session(lost, verdict):
    assert verdicts(
        checker.sessions, LOGIN, *write("a", "login", 2, 3), *write("b", "login", 6, 7), lost
    ) == [verdict]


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
    assert verdicts(checker.sessions, LOGIN, *write("a", None, 6, 7, 401), lost) == [verdict]


def hits(algorithm, *times):
    return [request(algorithm, str(at), at, at + 0.01) for at in times]


@pytest.mark.parametrize(
    ("algorithm", "within", "beyond"),
    [
        ("fixed", (1.5, 1.6, 1.7, 2.1, 2.2, 2.3), (2.1, 2.2, 2.3, 3.9)),
        ("sliding", (1.5, 1.6, 1.7, 3.6), (1.5, 1.6, 1.7, 3.4)),
        ("bucket", (1.5, 1.6, 1.7, 2.2), (1.5, 1.6, 1.7, 2.0)),
    ],
)
def test_each_algorithm_is_held_to_its_own_bound(algorithm, within, beyond):
    assert verdicts(checker.limits, *hits(algorithm, *within)) == []
    assert verdicts(checker.limits, *hits(algorithm, *beyond)) == ["violated"]
    assert verdicts(checker.limits, *hits(algorithm, *beyond), loss("wipe", 0, 1)) == ["violated"]
    wipe = loss("wipe", beyond[2] + 0.05, beyond[2] + 0.06)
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


def delivered(*versions, sinks=(*terms.SQL_SINKS, *terms.LISTENERS)):
    """Orders 1 and 2 commit, and these arrive."""
    commits = [{"kind": "commit", "op": f"o{n}", "account": 1, "version": n} for n in (1, 2)]
    return commits + [
        {"kind": "delivery", "sink": sink, "op": f"o{n}", "account": 1, "version": n, "seq": n}
        for sink in sinks
        for n in versions
    ]


@pytest.mark.parametrize(
    ("versions", "broken"),
    [
        ((1, 2), set()),
        ((1,), {"events", "jobs", "channels"}),
        ((2, 1), {"order", "channels"}),
        ((1, 2, 1), {"once", "channels"}),
        ((1, 2, 3), {"rollbacks", "channels"}),
    ],
)
def test_no_loss_excuses_what_lives_in_sql(versions, broken):
    everywhere = loss("wipe", 0, 99) | {"slots": [0, 16383]}
    history = History([*delivered(*versions), everywhere, {"kind": "calm", "clients_recovered": True}])
    assert {each.promise for each in checker.check(history) if not each.excused} == broken


def test_an_acknowledged_order_must_have_committed():
    assert verdicts(checker.events, *delivered(1, 2), request("order", "o3", 0, 1)) == ["violated"]


def test_a_job_in_redis_may_be_lost_only_with_redis():
    push = request("notice", "n", 5, 6)
    assert verdicts(checker.redis_jobs, push, loss("wipe", 1, 2)) == ["violated"]
    assert verdicts(checker.redis_jobs, push, loss("wipe", 7, 8)) == ["excused"]
    assert verdicts(checker.redis_jobs, push, {"kind": "delivery", "sink": "notice", "op": "n"}) == []


def test_a_run_in_which_nothing_happened_does_not_pass():
    assert [each.promise for each in checker.check(History([]))] == ["recovery"]


def test_memory_that_creeps_after_warming_up_is_not_flat():
    def samples(megabytes):
        return [{"kind": "sample", "gauges": {"web MB": each}} for each in megabytes]

    assert verdicts(checker.flatness, *samples([50, 70, 70, 90, 70])) == []
    assert verdicts(checker.flatness, *samples([50, 70, 71, 72, 73])) == ["violated"]
