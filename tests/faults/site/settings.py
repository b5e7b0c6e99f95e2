"""The example shop's settings, with short times. A run adds the addresses of its own servers."""

import os
import sys
from pathlib import Path

from tests.faults.terms import SESSION_LEASE

for name in [name for name in os.environ if name.startswith(("SHOP_", "CELERY_"))]:
    del os.environ[name]  # It could point at the developer's own server.
os.environ.update(
    SHOP_SECRET_KEY="for-tests-only",
    SHOP_DATABASE_URL="postgres:///blank",
    SHOP_REDIS_URL="",
    SHOP_BROKER_URL="memory://",
    SHOP_VAR=".",
)
sys.path.insert(0, str(Path(__file__).parents[3] / "example_project"))

from config import settings as shop  # noqa: E402
from config.settings import *  # noqa: E402, F403

ROOT_URLCONF = "tests.faults.site.urls"
INSTALLED_APPS = [*shop.INSTALLED_APPS, "tests.faults.site"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
SESSION_COOKIE_AGE = 60
REDISOPS = shop.REDISOPS | {
    "TIMEOUT": 0.7,
    "RATE_LIMIT": "1000/s",
    "RATE_LIMIT_RULES": {"login": shop.WRONG_PASSWORDS | {"rate": "20/s"}},
    "SESSION_LOCK_LEASE": SESSION_LEASE,
    "SESSION_LOCK_WAIT": 2 * SESSION_LEASE,
    "VISIT_DELAY": 0.3,
    "REALTIME_KEEPALIVE": 1,
}
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(created).3f %(name)s %(message)s"}},
    "handlers": {
        "log": {"class": "logging.StreamHandler", "formatter": "timed"},
        "history": {"class": "tests.faults.history.ErrorRecorder"},
    },
    "root": {"handlers": ["log", "history"], "level": "WARNING"},
}
