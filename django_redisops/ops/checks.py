"""Importing the options declares them, so that the settings check knows their names."""

from django_redisops.ops import conf  # noqa: F401
