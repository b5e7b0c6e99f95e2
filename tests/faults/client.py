"""An HTTP client that records each request, and a reader of event streams."""

import contextlib
import http.client
import itertools
import json
import random
import time
from http.cookies import SimpleCookie
from types import SimpleNamespace
from urllib.parse import urlencode

from django.conf import settings

from tests.faults.history import record

REQUEST_TIMEOUT = 5
CSRF_TOKEN = "x" * 32  # Django asks only that cookie and header agree.


@contextlib.contextmanager
def _connection(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=REQUEST_TIMEOUT)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        yield connection


class Client:
    """It is tied to one web server, so that a frozen server holds up only its own clients."""

    def __init__(self, seed, name, server, port):
        self.random = random.Random(f"{name} {seed}")
        self.name, self.server, self.port = name, server, port
        self._numbers = itertools.count()

    def request(self, action, path, tag=None, session="", form=None):
        """With a form, it is a POST. The reply's status is None if no whole response came."""
        op, sent = f"{self.name}.{next(self._numbers)}", time.time()
        status, cookies, location, text = None, SimpleCookie(), "", ""
        headers = {
            "Op": op,
            "Accept": "application/json",
            "Content-Type": "application/x-www-form-urlencoded",
            "Cookie": f"{settings.CSRF_COOKIE_NAME}={CSRF_TOKEN}",
            "X-CSRFToken": CSRF_TOKEN,
        }
        if session:
            headers["Cookie"] += f"; {settings.SESSION_COOKIE_NAME}={session}"
        with _connection(self.port) as connection:
            connection.request(
                "GET" if form is None else "POST", path, urlencode(form or {}) or None, headers
            )
            response = connection.getresponse()
            text, status, location = response.read().decode(), response.status, response.headers["Location"]
            for header in response.headers.get_all("Set-Cookie", ()):
                cookies.load(header)
        record("request", action=action, op=op, sent=sent, status=status, tag=tag, server=self.server)
        issued = (
            cookies[settings.SESSION_COOKIE_NAME].value if settings.SESSION_COOKIE_NAME in cookies else ""
        )
        return SimpleNamespace(op=op, sent=sent, status=status, location=location, text=text, session=issued)


def events(port, token, cursor):
    """Yield each event with the cursor that follows it, for as long as one connection lasts."""
    with _connection(port) as connection:
        connection.request("GET", "/events/", headers={"Realtime-Token": token, "Last-Event-ID": cursor})
        frame = {}
        for line in connection.getresponse():
            if line != b"\n":
                field, _, value = line.decode().rstrip("\n").partition(": ")
                frame[field] = value
                continue
            if (message := json.loads(frame.get("data", "{}"))).get("type") == "event":
                yield message, frame["id"]
            frame = {}
