import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.test import Client

from django_redisops.sessions import SessionStore
from django_redisops.sessions.keys import id_of, session_keys
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def our_sessions(settings):
    settings.ROOT_URLCONF = "tests.sessions.urls"
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.MIDDLEWARE = [
        "django_redisops.sessions.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ]


class Browser:
    """Sends requests that all carry one session cookie, whatever the responses set."""

    def __init__(self, raw_redis, threads):
        self.redis = raw_redis
        self.threads = threads
        self.paused = []
        store = SessionStore()
        store["n"] = 0
        store.save()
        self.cookie = store.session_key

    def request(self, action=None, path="/do", method="get"):
        client = Client(headers={"cookie": f"sessionid={self.cookie}"}, raise_request_exception=False)
        return getattr(client, method)(path, **{"test.do": action})

    def start(self, *args, **kwargs):
        def send():
            try:
                return self.request(*args, **kwargs)
            finally:
                connections.close_all()

        return self.threads.submit(send)

    def pause_after_reading(self, then=lambda request: None, path="/do"):
        """Start a request that reads the session and waits. Calling the result finishes it."""
        has_read, may_go_on = threading.Event(), threading.Event()
        self.paused.append(may_go_on)

        def action(request):
            request.session.get("n")
            has_read.set()
            may_go_on.wait(60)
            return then(request)

        response = self.start(action, path)
        assert has_read.wait(20)
        return lambda: (may_go_on.set(), response.result(60))[1]

    @property
    def keys(self):
        return session_keys(id_of(self.cookie))

    @property
    def stored(self):
        return SessionStore(self.cookie).load()

    @property
    def is_locked(self):
        return bool(self.redis.exists(self.keys[1]))

    def wait_for_waiters(self, count):
        eventually(lambda: self.redis.zcard(self.keys[2]) == count)


@pytest.fixture
def browser(raw_redis):
    with ThreadPoolExecutor(64) as threads:
        browser = Browser(raw_redis, threads)
        yield browser
        for event in browser.paused:
            event.set()
