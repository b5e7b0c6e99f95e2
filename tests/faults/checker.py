"""Judges a history. No verdict depends on how quickly anything happened, only on what it overlapped.

A request took effect at some moment between `sent` and `at`. Every process and Redis share one clock.

Redis's own loss of data excuses only this, and only for keys in the slots of the node that lost them:

- A wipe (a flush, or a restart without data) may undo any write that was sent before it ended.
- A failover may undo a write acknowledged after the replica was last seen to be up to date, and sent
  before the old master was seen to have stepped down.

It never excuses anything that lives in SQL, a stream entry, or a fence that fails to rise.
"""

import itertools
import math
import statistics
from collections import Counter
from typing import NamedTuple

from redis.crc import key_slot

from tests.faults import terms
from tests.faults.history import grouped

ROUNDING = 0.002  # Redis counts leases and windows in whole milliseconds.
# Growth that still counts as flat: a share, and an amount on top. Pools grow to the busiest moment so far.
MEMORY_SLACK = (0.01, 0.5)
COUNT_SLACK = (0.1, 3)
# A cut database connection, an outage, and the failure that the site's handlers raise on purpose.
EXPECTED_ERRORS = {
    "OperationalError",
    "InterfaceError",
    "TemporarilyUnavailable",
    "SessionConflict",
    "Hiccup",
}
STALLED_TRANSACTION = "idle-in-transaction timeout"  # How PostgreSQL takes a frozen process's locks away.


class Finding(NamedTuple):
    promise: str
    text: str
    excused: bool = False


def is_on(tag, slots):
    return tag is not None and slots[0] <= key_slot(tag.encode()) <= slots[1]


def may_be_lost(history, tag, sent, acknowledged, missed_at, causes=("wipe", "failover")):
    """Whether Redis itself may have undone a write by the time it was found missing."""
    return any(
        loss.cause in causes
        and is_on(tag, loss.slots)
        and sent <= loss.at
        and missed_at >= loss.started
        and (loss.cause == "wipe" or acknowledged >= loss.started)
        for loss in history["loss"]
    )


def sessions(history):
    """An acknowledged write is an ancestor of all that is read later, and of no two rival writes."""
    parents = {read.op: read.head for read in history["session read"]}
    lines = {None: frozenset()}

    def line(op):
        if op not in lines:
            lines[op] = line(parents.get(op)) | {op}
        return lines[op]

    requests = [each for each in history["request"] if each.action in ("login", "session") and each.tag]
    for (tag,), group in grouped(requests, "tag").items():
        for write in (each for each in group if each.status == 200):
            for other in group:
                if other.op not in parents or write.op in line(other.op):
                    continue
                is_rival = other.status == 200 and other.op not in line(write.op) and other.at >= write.at
                if not (other.sent > write.at or is_rival):
                    continue
                is_gone = parents[other.op] is None
                # A wipe ends a session. It cannot bring back an older version of one.
                causes = ("wipe", "failover") if is_gone else ("failover",)
                # A session that is gone altogether was lost with its first write, the login.
                suspects = [write, *(each for each in group if is_gone and each.action == "login")]
                seen_at = other.at if other.status else math.inf
                excused = any(may_be_lost(history, tag, w.sent, w.at, seen_at, causes) for w in suspects)
                if is_rival:
                    excused |= may_be_lost(history, tag, other.sent, other.at, write.at, causes)
                yield Finding(
                    "sessions", f"The write {write.op} is missing from what {other.op} read.", excused
                )
                break


def _allowance(algorithm, start, end):
    start, end = start - ROUNDING, end + ROUNDING
    if algorithm == "fixed":
        return terms.LIMIT * (end // terms.PERIOD - start // terms.PERIOD + 1)
    if algorithm == "sliding":
        return terms.LIMIT * ((end - start) // terms.PERIOD + 1)
    return terms.LIMIT + (end - start) * terms.LIMIT / terms.PERIOD


def _exceeds(algorithm, hits, end):
    starts = sorted((hit.sent for hit in hits), reverse=True)
    return any(count > _allowance(algorithm, start, end) for count, start in enumerate(starts, 1))


def limits(history):
    """No span of time wholly contains more admitted requests than the algorithm allows in it."""
    for (algorithm,), hits in grouped(history.acknowledged(*terms.ALGORITHMS), "action").items():
        hits.sort(key=lambda hit: hit.at)
        for position, last in enumerate(hits):
            recent = hits[max(0, position - 10 * terms.LIMIT) : position]
            if _exceeds(algorithm, [*recent, last], last.at):
                kept = [h for h in [*recent, last] if not may_be_lost(history, h.tag, h.sent, h.at, last.at)]
                text = f"The {algorithm} limit was exceeded when it admitted {last.op}."
                yield Finding("limits", text, excused=not _exceeds(algorithm, kept, last.at))


def locks(history):
    """Nobody is granted a lock while another's lease surely runs. A fence is Redis's time of the grant."""
    leavings = {each.op: each for each in history["lock leaving"]}
    for (tag,), holders in grouped(history["lock taken"], "tag").items():
        holders.sort(key=lambda holder: holder.fence)
        for position, first in enumerate(holders):
            held_until = first.asked + terms.LOCK_LEASE
            if leaving := leavings.get(first.op):
                held_until = max(min(held_until, leaving.at), leaving.held_at)
            for second in holders[position + 1 : position + 20]:
                if second.fence == first.fence or second.at < first.asked:
                    yield Finding("locks", f"The fence did not rise between {second.op} and {first.op}.")
                elif second.fence / 1e6 < held_until - ROUNDING:
                    excused = may_be_lost(history, tag, first.asked, first.at, second.at)
                    yield Finding("locks", f"{second.op} got the lock while {first.op} held it.", excused)


def _arrivals(history, sink):
    return [each for each in history["delivery"] if each.sink == sink]


def _undelivered(history, promise, sinks):
    for sink in sinks:
        arrived = {each.op for each in _arrivals(history, sink)}
        for commit in history["commit"]:
            if commit.op not in arrived:
                yield Finding(promise, f"The order {commit.op} never reached the {sink}.")


def events(history):
    committed = {commit.op for commit in history["commit"]}
    for request in history.acknowledged("order"):
        if request.op not in committed:
            yield Finding("events", f"The order {request.op} was acknowledged, but did not commit.")
    yield from _undelivered(history, "events", ("stream", "subscriber", "receipt"))


def jobs(history):
    yield from _undelivered(history, "jobs", ("job", "ordered job"))


def order(history):
    """Delivery is at least once, so it is each order's first arrival that has to be in its place."""
    committed = {commit.op for commit in history["commit"]}
    for sink in terms.ORDERED_SINKS:
        for (account,), arrivals in grouped(_arrivals(history, sink), "account").items():
            versions = list(dict.fromkeys(each.version for each in arrivals if each.op in committed))
            for earlier, later in itertools.pairwise(versions):
                if later < earlier:
                    yield Finding("order", f"The {sink} got {earlier} of account {account} before {later}.")


def rollbacks(history):
    committed = {commit.op for commit in history["commit"]}
    for each in history["delivery"]:
        if each.sink != "notice" and each.op not in committed:
            yield Finding("rollbacks", f"The order {each.op} never committed, but reached the {each.sink}.")


def once(history):
    """An atomic subscriber writes once. So does the relay, unless Redis lost its markers."""
    for sink in ("receipt", "stream"):
        excused = sink == "stream" and any(is_on(terms.STREAM_TAG, loss.slots) for loss in history["loss"])
        for op, count in Counter(each.op for each in _arrivals(history, sink)).items():
            if count > 1:
                yield Finding("once", f"The order {op} reached the {sink} {count} times.", excused)


def channels(history):
    """Each listener gets exactly the committed events of each channel, numbered from 1 in commit order."""
    commits = grouped(history["commit"], "account")
    for listener in terms.LISTENERS:
        arrivals = grouped(_arrivals(history, listener), "account")
        for account in commits.keys() | arrivals.keys():
            wanted = sorted((commit.version, commit.op) for commit in commits[account])
            got = [(each.seq, each.op) for each in arrivals[account]]
            for expected, found in itertools.zip_longest(wanted, got):
                if expected != found:
                    text = f"The {listener} of account {account[0]} got {found} in place of {expected}."
                    yield Finding("channels", text)
                    break


def redis_jobs(history):
    arrived = {each.op for each in _arrivals(history, "notice")}
    for push in history.acknowledged("notice"):
        if push.op not in arrived:
            excused = may_be_lost(history, push.tag, push.sent, push.at, math.inf)
            yield Finding("redis-jobs", f"The notice {push.op} was accepted, but never ran.", excused)


def recovery(history):
    """Every client succeeds again once the faults end, and nothing fails in a way that no fault explains."""
    if not history["commit"] or not any(calm.clients_recovered for calm in history["calm"]):
        yield Finding("recovery", "Some client had no success after the faults had ended.")
    for each in history["exited"]:
        yield Finding("recovery", f"The process {each.name} ended by itself.")
    unexpected = [
        each
        for each in history["error"]
        if EXPECTED_ERRORS.isdisjoint(each.types) and STALLED_TRANSACTION not in each.text
    ]
    for text in {f"{each.types[0]}: {each.text}" for each in unexpected}:
        yield Finding("recovery", f"An unexpected error was logged: {text}")


def levels(history):
    """Each gauge's median in each fifth of the run. The first fifth is for warming up."""
    samples = history["sample"]
    fifths = [samples[n * len(samples) // 5 : (n + 1) * len(samples) // 5] for n in range(5)]
    names = samples[0].gauges if samples else ()
    return {
        name: [statistics.median(each.gauges[name] for each in fifth) for fifth in fifths] for name in names
    }


def flatness(history):
    for name, (_, early, *_, late) in levels(history).items():
        share, amount = MEMORY_SLACK if name.endswith("MB") else COUNT_SLACK
        if late > early * (1 + share) + amount:
            yield Finding("flat", f"{name} grew from {early:.1f} to {late:.1f}.")


CHECKS = (
    sessions,
    limits,
    locks,
    events,
    jobs,
    order,
    rollbacks,
    once,
    channels,
    redis_jobs,
    recovery,
    flatness,
)


def check(history):
    return [finding for each in CHECKS for finding in each(history)]
