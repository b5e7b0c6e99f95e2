import pytest

from tests.support.topologies import ask


@pytest.fixture(autouse=True)
def every_feature(settings, configure):
    settings.ROOT_URLCONF = "tests.leaks.site"
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.CACHES = {"default": {"BACKEND": "django_redisops.cache.RedisCache"}}
    settings.MIDDLEWARE = [
        "django_redisops.sessions.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ]
    configure(MAX_CONNECTIONS=2, TIMEOUT=20, SESSION_LOCK_WAIT=60)


@pytest.fixture
def new_connections(shared_redis):
    """Counts the connections that Redis has accepted since the test began, and still holds."""

    def connections():
        return {
            (node.port, line.split()[0])
            for node in shared_redis.nodes
            for line in ask(node, "CLIENT", "LIST").splitlines()
            if b" cmd=client|list " not in line
        }

    before = connections()
    return lambda: len(connections() - before)
