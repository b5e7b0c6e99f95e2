"""Settings for the tests and for the processes they start, which find the servers in the environment."""

import json
import os

from tests.support.matrix import DATABASE

SECRET_KEY = "for-tests-only"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.testapp.urls"
USE_TZ = True
TIME_ZONE = "Europe/Paris"  # Not UTC, so that confusing the two shows.
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "rest_framework",
    "rest_framework.authtoken",
    "django_redisops",
    "tests.testapp",
    "tests.queues.queueapp",
    "tests.outbox.outboxapp",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# `conftest.py` starts the servers and fills in their addresses.
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": "redisops", "USER": "postgres"},
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
}
if DATABASE == "sqlite":
    DATABASES["default"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
elif DATABASE in ("mariadb", "mysql"):
    import pymysql

    pymysql.install_as_MySQLdb()  # Unlike mysqlclient, it installs without a compiler.
    DATABASES["default"] = {"ENGINE": "django.db.backends.mysql", "NAME": "redisops", "USER": "root"}
REDISOPS = {"PREFIX": "tests"}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"] if "TEST_SETTINGS" in os.environ else [], "level": "WARNING"},
}

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
