"""Judges a history. No verdict depends on how quickly anything happened, only on what it overlapped.

A request took effect at some moment between `sent` and `at`. Every process and Redis share one clock.
"""

import bisect
import itertools
import math
from collections import Counter
from typing import NamedTuple

from tests.faults import terms
from tests.faults.excuses import is_on, may_be_lost
from tests.faults.history import grouped

ROUNDING = 0.002  # Redis counts leases and windows in whole milliseconds.
# A cut database connection, an outage, and the failure that the site's handlers raise on purpose.
EXPECTED_ERRORS = {
    "OperationalError",
    "InterfaceError",
    "TemporarilyUnavailable",
    "SessionConflict",
    "Hiccup",
}
EVIDENCE = ("cart", "lock taken", "cache write", "visit", "commit", "page opened")
STALLED_TRANSACTION = "idle-in-transaction timeout"  # How PostgreSQL takes a frozen process's locks away.


class Finding(NamedTuple):
    promise: str
    text: str
    excused: bool = False


def sessions(history):
    """A cart only grows, so no later request finds it smaller, and no two writes leave it the same size."""
    for (tag,), group in grouped(history["cart"], "tag").items():
        writes = [each for each in group if each.left is not None]
        for write in writes:
            for other in group:
                if other is write or other.saw is None or other.saw >= write.left:
                    continue
                is_rival = other.left == write.left and other.at >= write.at
                if not (other.sent > write.at or is_rival):
                    continue
                if other.saw == terms.GONE:  # It may have been lost with its first write, the login.
                    excused = any(
                        may_be_lost(history, tag, w.sent, w.at, other.at) for w in (write, writes[0])
                    )
                else:  # A wipe ends a session. It cannot bring back an older version of one.
                    pairs = [(write, other), (other, write)] if is_rival else [(write, other)]
                    excused = any(
                        may_be_lost(history, tag, a.sent, a.at, b.at, ["failover"]) for a, b in pairs
                    )
                text = f"{write.op} left {write.left} plants in a cart, but {other.op} found {other.saw}."
                yield Finding("sessions", text, excused)
                break


def _allowance(algorithm, start, end):
    count, period = terms.LIMITS[algorithm]
    start, end = start - ROUNDING, end + ROUNDING
    if algorithm == "fixed":
        return count * (end // period - start // period + 1)
    if algorithm == "sliding":
        return count * ((end - start) // period + 1)
    return count + (end - start) * count / period


def _exceeds(algorithm, hits, end):
    starts = sorted((hit.sent for hit in hits), reverse=True)
    return any(count > _allowance(algorithm, start, end) for count, start in enumerate(starts, 1))


def limits(history):
    """No span of time wholly contains more admitted requests than the algorithm allows in it."""
    for (algorithm,), hits in grouped(history.acknowledged(*terms.LIMITS), "action").items():
        hits.sort(key=lambda hit: hit.at)
        for position, last in enumerate(hits):
            recent = hits[max(0, position - 50) : position]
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


def cache(history):
    """Once a write has returned, whether or not it was stored, nobody reads what it replaced."""
    writes = grouped(history["cache write"], "key")
    for (key,), reads in grouped(history["cache read"], "key").items():
        for read in (each for each in reads if each.value is not None):
            returned = bisect.bisect(writes[key,], read.at, key=lambda write: write.at)
            if returned and (write := writes[key,][returned - 1]).sent > read.value:
                # The deletion that makes up for a failed write may come at any time until the read.
                done = write.at if write.is_stored else read.at
                excused = may_be_lost(history, key, write.sent, done, read.at, ["failover"])
                yield Finding("cache", f"{key} held a value from before {write.sent:.3f}.", excused)


def visits(history):
    for (user,), writes in grouped(history["visit"], "user").items():
        for earlier, later in itertools.pairwise(each.seen for each in writes):
            if later < earlier:
                yield Finding("visits", f"The last visit of user {user} moved {earlier - later:.3f} s back.")


def _arrivals(history, sink):
    return [each for each in history["delivery"] if each.sink == sink]


def _undelivered(history, promise, commits, sinks):
    for sink in sinks:
        arrived = {each.op for each in _arrivals(history, sink)}
        for commit in commits:
            if commit.op not in arrived:
                yield Finding(promise, f"Order {commit.op} never reached the {sink}.")


def _unfinished(history, promise, sink, goal):
    """A checkout's message must reach its witness, and the shop's own handlers must finish the order."""
    orders = grouped(history["commit"], "order").values()
    yield from _undelivered(history, promise, [commits[0] for commits in orders], [sink])
    for *_, last in orders:
        if goal not in last.op:
            yield Finding(promise, f"Order {last.op} was never {goal}.")


def events(history):
    committed = {commit.op for commit in history["commit"]}
    for each in history["ordered"]:
        if each.op not in committed:
            yield Finding("events", f"Order {each.order} was acknowledged, but did not commit.")
    yield from _undelivered(history, "events", history["commit"], ("stream", "subscriber", "receipt"))


def jobs(history):
    return _unfinished(history, "jobs", "job", "delivered")


def tasks(history):
    return _unfinished(history, "tasks", "Celery worker", "mailed")


def order(history):
    """Delivery is at least once, so it is each event's first arrival that has to be in its place."""
    places = {commit.op: place for place, commit in enumerate(history["commit"])}
    for sink in ("stream", "subscriber", "receipt", "channel"):
        for arrivals in grouped(_arrivals(history, sink), "order").values():
            firsts = dict.fromkeys(each.op for each in arrivals if each.op in places)
            for earlier, later in itertools.pairwise(firsts):
                if places[later] < places[earlier]:
                    yield Finding("order", f"The {sink} got order {earlier} before {later}.")


def rollbacks(history):
    committed = {commit.op for commit in history["commit"]}
    for each in history["delivery"]:
        if each.sink != "notice" and each.op not in committed:
            yield Finding("rollbacks", f"Order {each.op} never committed, but reached the {each.sink}.")


def once(history):
    """An atomic subscriber and a feed write once. So does the relay, unless Redis lost its markers."""
    for sink in ("receipt", "channel", "stream"):
        excused = sink == "stream" and any(is_on(terms.STREAM_TAG, loss.slots) for loss in history["loss"])
        for op, count in Counter(each.op for each in _arrivals(history, sink)).items():
            if count > 1:
                yield Finding("once", f"Order {op} reached the {sink} {count} times.", excused)


def channels(history):
    """An order's page gets exactly the changes that follow its cursor, numbered from 1 in commit order."""
    commits, arrivals = grouped(history["commit"], "order"), grouped(_arrivals(history, "page"), "order")
    for page in history["page opened"]:
        wanted = [(seq, commit.op) for seq, commit in enumerate(commits[page.order,], 1) if seq > page.after]
        got = [(each.seq, each.op) for each in arrivals[page.order,]]
        for expected, found in itertools.zip_longest(wanted, got):
            if expected != found:
                yield Finding(
                    "channels", f"The page of order {page.order} got {found} in place of {expected}."
                )
                break


def redis_jobs(history):
    arrived = {each.op for each in _arrivals(history, "notice")}
    for push in history.acknowledged("notice"):
        if push.op not in arrived:
            excused = may_be_lost(history, push.tag, push.sent, push.at, math.inf)
            yield Finding("redis-jobs", f"The notice {push.op} was accepted, but never ran.", excused)


def recovery(history):
    """Every client succeeds again once the faults end, and nothing fails in a way that no fault explains."""
    if not any(calm.clients_recovered for calm in history["calm"]):
        yield Finding("recovery", "Some client had no success after the faults had ended.")
    if missing := [kind for kind in EVIDENCE if not history[kind]]:
        yield Finding("recovery", f"There is nothing to judge of these: {', '.join(missing)}.")
    for each in history["exited"]:
        yield Finding("recovery", f"The process {each.name} ended by itself.")
    unexpected = [
        each
        for each in history["error"]
        if EXPECTED_ERRORS.isdisjoint(each.types) and STALLED_TRANSACTION not in each.text
    ]
    for text in {f"{each.types[0]}: {each.text}" for each in unexpected}:
        yield Finding("recovery", f"An unexpected error was logged: {text}")


CHECKS = (
    sessions,
    limits,
    locks,
    cache,
    visits,
    events,
    jobs,
    tasks,
    order,
    rollbacks,
    once,
    channels,
    redis_jobs,
    recovery,
)


def check(history):
    return [finding for each in CHECKS for finding in each(history)]
