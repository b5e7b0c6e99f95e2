"""Requests

What the session, rate-limit and last-visit middlewares add to a logged-in request, over the same request
without them. The *unlocked peers* are Django's cache sessions on django-redis, django-ratelimit and a
`ZADD`; the *locked peers* add a redis-py lock. They are sync, so under ASGI they run in a thread. Neither
side queries SQL. So many users take turns that every request has a visit to note. The floor makes our
three round trips as bare scripts on a raw socket, and sets no cookie or header.
"""

import itertools
import logging

import pytest

from django_redisops import conf
from django_redisops.visits.pending import queue as visits
from tests.benchmarks.goals import LOCKED, UNLOCKED
from tests.benchmarks.handlers import HANDLERS
from tests.benchmarks.harness import HUGE, LARGE, Floor, Peer, Tenfold
from tests.benchmarks.request_site import RATE, STACKS, log_in
from tests.benchmarks.timing import Work

USERS = 1000
ROUNDS = 41
TARGETS = {LOCKED: 3, UNLOCKED: 2}
ACTIONS = {"read": "reading", "write": "writing"}

pytestmark = pytest.mark.django_db(transaction=True)

handlers = {}


@pytest.fixture(autouse=True)
def site(settings, configure, raw):
    settings.ROOT_URLCONF = "tests.benchmarks.request_site"
    settings.RAW_REDIS = raw
    configure(RATE_LIMIT=RATE, RATE_LIMIT_RULES={"/refused": "1/3650d"})
    # Made first, since a change of settings makes the app forget whose sessions are whose.
    for interface, stack in itertools.product(HANDLERS, STACKS):
        handlers[interface, stack] = HANDLERS[interface](**STACKS[stack])


class Users:
    """The same users on each stack. Each has made a request to each of `paths`."""

    ids = itertools.count(1)

    def __init__(self, paths, count=USERS, extra=None, stacks=STACKS):
        user_ids, self.turns = list(itertools.islice(self.ids, count)), {}
        for stack in stacks:
            cookies, get = log_in(stack, user_ids, extra), handlers["WSGI", stack]
            for path, cookie in itertools.product([] if stack == "bare" else paths, cookies):
                get(path, cookie)
            self.turns[stack] = itertools.cycle(cookies)

    def work(self, stack, path, interface="WSGI", **options):
        get, turns = handlers[interface, stack], self.turns[stack]
        return Work(lambda: get(path, next(turns)), **options)

    def contenders(self, path, interface="WSGI", targets=None):
        bare = self.work("bare", path, interface)
        added = {stack: self.work(stack, path, interface, less=bare) for stack in STACKS}
        peers = [Peer(name, added[name], (targets or {}).get(name)) for name in (LOCKED, UNLOCKED)]
        return added["ours"], *peers, Floor("three scripts", added["floor"])


@pytest.mark.parametrize(
    ("interface", "view", "users"),
    [("WSGI", "sync", USERS), ("WSGI", "async", 400), ("ASGI", "sync", 400), ("ASGI", "async", 400)],
    ids=["WSGI-sync", "WSGI-async", "ASGI-sync", "ASGI-async"],
)
def test_added_cost(bench, interface, view, users):
    crowd = Users([f"/{view}/{action}" for action in ACTIONS], users)
    for action, doing in ACTIONS.items():
        contenders = crowd.contenders(f"/{view}/{action}", interface, TARGETS)
        bench.compare(f"{interface}, {view} view, {doing}", *contenders, rounds=ROUNDS)
    assert visits.depth() == users


def test_large_sessions(bench):
    paths = [f"/sync/{action}" for action in ACTIONS]
    large, huge = Users(paths, 600, LARGE), Users(paths, 100, HUGE, ["ours"])
    for path, doing in zip(paths, ACTIONS.values(), strict=True):
        ours, *rivals = large.contenders(path)
        tenfold = huge.work("ours", path, units=10)  # With the bare request, which only counts against it.
        bench.compare(f"WSGI, {doing} a 5 kB session", ours, *rivals, Tenfold("bytes", tenfold))


def test_other_requests(bench):
    crowd = Users(["/sync/read", "/readonly"])
    many = Users(["/readonly"], 10 * USERS, stacks=["ours"])
    ours, *rivals = crowd.contenders("/readonly")
    tenfold = Tenfold("users", many.work("ours", "/readonly", less=ours.less))
    bench.compare("WSGI, `@session_readonly`", ours, *rivals[:2], tenfold)

    conf.reset()  # This process forgets whose sessions these are.
    crowd.turns["ours"] = many.turns["ours"]
    bench.compare("WSGI, a session new to the process", *crowd.contenders("/sync/read"))


def test_a_refusal(bench, monkeypatch):
    # Django logs every 4xx, and pytest's handlers would format and keep each record.
    monkeypatch.setattr("django.utils.log.request_logger.propagate", False)
    monkeypatch.setattr("django.utils.log.request_logger.handlers", [logging.NullHandler()])
    crowd, get = Users(["/refused", "/sync/write"], 1, stacks=["ours"]), handlers["WSGI", "ours"]
    cookie = next(crowd.turns["ours"])
    allowed = Peer("an allowed request", crowd.work("ours", "/sync/write"))
    bench.compare("A refused request, whole", lambda: get("/refused", cookie, status="429"), allowed)
