"""Helpers for the tests of projects that use this app."""

from django_redisops.testing.draining import drain
from django_redisops.testing.private_redis import PrivateRedis
from django_redisops.testing.runner import TestRunner

__all__ = ["PrivateRedis", "TestRunner", "drain"]
