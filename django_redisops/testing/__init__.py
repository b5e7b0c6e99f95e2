"""Helpers for the tests of projects that use this app."""

from django_redisops.testing.private_redis import PrivateRedis

__all__ = ["PrivateRedis"]
