"""django-redis's client, for its serializers and for its extras: sets, hashes, locks and raw access."""

from functools import cached_property
from typing import Any

import redis
from django.utils.functional import SimpleLazyObject
from django_redis.client import DefaultClient
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.exceptions import AskError, RedisClusterException
from redis.retry import Retry

from django_redisops.core import Server
from django_redisops.core.endpoint import Endpoint
from django_redisops.exceptions import RedisUnavailable


class _Unavailable(RedisUnavailable, redis.ConnectionError):
    """Code that was written for django-redis catches redis-py's error."""


def _options(endpoint: Endpoint) -> dict[str, Any]:
    ours = {"ssl": endpoint.tls, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
    return endpoint.options | endpoint.waits | ours


def _cluster_client(endpoint: Endpoint) -> Any:
    options = _options(endpoint)
    named = options.pop("host", "localhost"), options.pop("port", 6379)
    options.pop("db", None)
    seeds = [ClusterNode(*address) for address in endpoint.cluster_seeds or [named]]  # type: ignore[no-untyped-call]
    try:
        return redis.RedisCluster(startup_nodes=seeds, require_full_coverage=False, **options)
    except RedisClusterException:
        raise _Unavailable("No node of the Redis cluster answered.") from None


class _Redis(redis.Redis):
    """It hands over to a Cluster's client if its server turns out to be one node of several."""

    server: Server
    _cluster: Any = None

    def execute_command(self, *args: Any, **options: Any) -> Any:
        if self._cluster is None:
            # Failures here do not count towards an outage: a caller's own blocking read may time out.
            try:
                self.server.admit()
            except RedisUnavailable as error:
                raise _Unavailable(str(error)) from None
            try:
                return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
            except AskError:  # MOVED is one too.
                self._cluster = _cluster_client(self.server.endpoint)
        return self._cluster.execute_command(*args, **options)

    def pipeline(self, *args: Any, **options: Any) -> Any:
        make = super().pipeline if self._cluster is None else self._cluster.pipeline
        return make(*args, **options)


class Client(DefaultClient):  # type: ignore[misc]
    def __init__(self, server: Server | None, params: dict[str, Any], backend: Any) -> None:
        super().__init__(["the server is given to connect()"], params, backend)
        self.server = server

    def connect(self, index: int = 0) -> Any:
        return self._redis

    @cached_property
    def _redis(self) -> Any:
        if self.server is None:
            raise NotImplementedError("This needs Redis, and the cache is in local mode.")
        endpoint = self.server.endpoint
        if endpoint.cluster_seeds:  # Its client connects when it is made, which projects do on import.
            return SimpleLazyObject(lambda: _cluster_client(endpoint))
        options = _options(endpoint)
        if endpoint.sentinels:
            sentinels: Any = redis.Sentinel
            sentinel = sentinels(
                endpoint.sentinels, sentinel_kwargs=endpoint.waits | endpoint.sentinel_options
            )
            client = sentinel.master_for(options.pop("host"), _Redis, **options)
        else:
            client = _Redis(unix_socket_path=options.pop("path", None), **options)
        client.server = self.server
        return client
