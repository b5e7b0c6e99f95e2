"""A run adds the addresses of its own database and Redis."""

from tests.faults.terms import SESSION_LEASE

SECRET_KEY = "for-tests-only"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "tests.faults.site.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django_redisops",
    "tests.faults.site",
]
MIDDLEWARE = [
    "django_redisops.sessions.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django_redisops.ratelimit.RateLimitMiddleware",
    "django_redisops.visits.LastVisitMiddleware",
]
SESSION_ENGINE = "django_redisops.sessions"
SESSION_COOKIE_AGE = 60
CACHES = {"default": {"BACKEND": "django_redisops.cache.RedisCache"}}
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "blank"}}
REDISOPS = {
    "PREFIX": "faults",
    "TIMEOUT": 0.7,
    "RATE_LIMIT": "1000/s",
    "SESSION_LOCK_LEASE": SESSION_LEASE,
    "SESSION_LOCK_WAIT": 2 * SESSION_LEASE,
    "VISIT_DELAY": 1,
    "REALTIME_KEEPALIVE": 1,
}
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
