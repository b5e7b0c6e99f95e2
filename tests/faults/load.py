"""The clients. Each is a thread tied to one web server, so that a frozen server holds up only its own."""

import contextlib
import http.client
import itertools
import json
import random
import threading
import time
from http.cookies import SimpleCookie
from urllib.parse import urlencode

from django_redisops import realtime
from django_redisops.sessions.keys import id_of
from tests.faults import terms
from tests.faults.history import record

REQUEST_TIMEOUT = 5
WRITES_PER_SESSION = 40
_FAILURES = (OSError, http.client.HTTPException)


class Client:
    def __init__(self, seed, name, server, port):
        self.random = random.Random(f"{name} {seed}")
        self.name, self.server, self.port = name, server, port
        self._numbers = itertools.count()

    def request(self, action, tag=None, cookie="", **parameters):
        """Returns the response's status, which is None if none came, and the session cookie that it set."""
        op, sent, status, cookies = f"{self.name}.{next(self._numbers)}", time.time(), None, SimpleCookie()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=REQUEST_TIMEOUT)
        with contextlib.suppress(*_FAILURES), contextlib.closing(connection):
            headers = {"Cookie": f"sessionid={cookie}"} if cookie else {}
            connection.request("GET", f"/{action}?{urlencode({'op': op, **parameters})}", headers=headers)
            response = connection.getresponse()
            status = response.status
            cookies.load(response.getheader("Set-Cookie", ""))
            response.read()
        issued = cookies["sessionid"].value if "sessionid" in cookies else ""
        if session := cookie or issued:
            tag = id_of(session)
        record("request", action=action, op=op, sent=sent, status=status, tag=tag, server=self.server)
        return status, issued

    def pause(self, usual, lease):
        """How long a view is to take: now and then, longer than its lease."""
        return lease * 1.3 if self.random.random() < 0.06 else self.random.uniform(0, usual)


class Browser:
    """A user's session, which clients of both servers write to."""

    def __init__(self, user):
        self.user, self.cookie, self.writes = user, "", 0

    def __call__(self, client):
        if not (cookie := self.cookie) or self.writes > WRITES_PER_SESSION:
            if issued := client.request("login", user=self.user)[1]:
                self.cookie, self.writes = issued, 0
            return None
        self.writes += 1
        status, _ = client.request("session", cookie=cookie, pause=client.pause(0.04, terms.SESSION_LEASE))
        if status == 401 and self.cookie == cookie:
            self.cookie = ""
        return status


def spend(client):
    """A burst that overruns a limit even on a slow machine. The clock makes all clients pick the same one."""
    algorithm = terms.ALGORITHMS[int(time.time() / (2 * terms.PERIOD)) % len(terms.ALGORITHMS)]
    statuses = [client.request(algorithm, terms.LIMIT_TAG)[0] for _ in range(terms.LIMIT + 1)]
    return 200 if 200 in statuses else None


def order(client):
    account, outcome = (
        client.random.choice(terms.ACCOUNTS),
        client.random.choice(["commit"] * 4 + ["rollback"]),
    )
    return client.request("order", account=account, outcome=outcome, pause=client.pause(0.03, 0.2))[0]


def notify(client):
    shard = client.random.randrange(terms.NOTICE_SHARDS)
    return client.request("notice", terms.notice_tag(shard), shard=shard)[0]


def lock_name(seed):
    return f"stock-{seed}"


def generate(seed, ports, calm, deadline):
    """Send requests until each client has had a success after `calm` was set, or until the deadline."""

    def lock(client):
        name = lock_name(seed)
        return client.request("lock", name, name=name, pause=client.pause(0.15, terms.LOCK_LEASE))[0]

    def repeat(client, act, mean_wait):
        while time.monotonic() < deadline:
            time.sleep(client.random.uniform(0, 2 * mean_wait))
            was_calm = calm.is_set()
            if act(client) == 200 and was_calm:
                return

    mix = [(Browser(1), 0.15), (Browser(2), 0.15), (spend, 0.5), (lock, 0.1), (lock, 0.1), (notify, 0.3)]
    mix.append((order, 0.2))
    threads = []
    for (server, port), (number, (act, mean_wait)) in itertools.product(ports.items(), enumerate(mix)):
        client = Client(seed, f"{server[0]}{number}", server, port)
        threads.append(threading.Thread(target=repeat, args=(client, act, mean_wait), daemon=True))
        threads[-1].start()
    for thread in threads:
        thread.join()


def listen(name, port, deadline):
    """Follow every account's channel from its start. The restless listener keeps leaving and resuming."""
    channels = [f"account:{account}" for account in terms.ACCOUNTS]
    cursor, patience = ",".join(f"{channel}=0" for channel in channels), 5 if "restless" in name else None
    while time.monotonic() < deadline:
        headers = {"Realtime-Token": realtime.token(None, channels), "Last-Event-ID": cursor}
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=REQUEST_TIMEOUT)
        with contextlib.suppress(*_FAILURES), contextlib.closing(connection):
            connection.request("GET", "/events", headers=headers)
            for frame in itertools.islice(_frames(connection.getresponse()), patience):
                cursor, message = frame.get("id", cursor), json.loads(frame.get("data", "{}"))
                if message.get("type") == "event":
                    record("delivery", sink=name, seq=message["seq"], **message["data"])
        time.sleep(0.4)


def _frames(response):
    frame = {}
    for line in response:
        if line == b"\n":
            yield frame
            frame = {}
        else:
            field, _, value = line.decode().rstrip("\n").partition(": ")
            frame[field] = value
