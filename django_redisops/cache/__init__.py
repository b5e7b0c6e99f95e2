"""A cache backend that outlives Redis outages, and a decorator for functions' results."""

from django_redisops.cache.backend import RedisCache
from django_redisops.cache.decorator import cached

__all__ = ["RedisCache", "cached"]
