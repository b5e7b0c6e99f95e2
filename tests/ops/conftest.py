import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.test.testcases import LiveServerThread

from django_redisops.queues import registered_queues, registry
from tests.ops.support import HOME
from tests.queues.conftest import declare, store  # noqa: F401
from tests.support.browser import page  # noqa: F401


@pytest.fixture(autouse=True)
def only_our_queues(monkeypatch):
    """Other tests' modules declare queues as they are collected."""
    for queue in registered_queues():
        if queue.name != "redisops.visits":
            monkeypatch.delitem(registry.declared, queue.name.lower())


@pytest.fixture
def site(settings):
    """The admin, behind the three middlewares."""
    settings.ROOT_URLCONF = "tests.ops.urls"
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.MIDDLEWARE = [
        "django_redisops.sessions.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django_redisops.ratelimit.RateLimitMiddleware",
        "django_redisops.visits.LastVisitMiddleware",
    ]


@pytest.fixture
def visit(site, transactional_db, admin_client, page):  # noqa: F811
    """Open a path of the dashboard in `page`, as a superuser."""
    # Not `live_server`, which loads its middleware once for all tests.
    server = LiveServerThread("127.0.0.1", StaticFilesHandler)
    server.daemon = True
    server.start()
    server.is_ready.wait()
    url = f"http://127.0.0.1:{server.port}"
    page.context.add_cookies(
        [{"name": "sessionid", "value": admin_client.cookies["sessionid"].value, "url": url}]
    )
    yield lambda path="": page.goto(url + HOME + path)
    page.close()
    server.terminate()
