"""The three middlewares, set up as the README shows."""

import pytest


@pytest.fixture(autouse=True)
def whole_stack(settings):
    settings.ROOT_URLCONF = "tests.stack.urls"
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.MIDDLEWARE = [
        "django_redisops.sessions.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django_redisops.ratelimit.RateLimitMiddleware",
        "django_redisops.visits.LastVisitMiddleware",
    ]
