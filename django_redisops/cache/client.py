"""django-redis's client, for its serializers and for its extras: sets, hashes, locks and raw access."""

from functools import cached_property
from typing import Any

import redis
from django_redis.client import DefaultClient
from redis.backoff import NoBackoff
from redis.retry import Retry

from django_redisops.core import Server
from django_redisops.exceptions import RedisUnavailable


class _Unavailable(RedisUnavailable, redis.ConnectionError):
    """Code that was written for django-redis catches redis-py's error."""


class _Redis(redis.Redis):
    server: Server

    def execute_command(self, *args: Any, **options: Any) -> Any:
        # Failures here do not count towards an outage: a caller's own blocking read may time out.
        try:
            self.server.admit()
        except RedisUnavailable as error:
            raise _Unavailable(str(error)) from None
        return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]


class Client(DefaultClient):  # type: ignore[misc]
    def __init__(self, server: Server | None, params: dict[str, Any], backend: Any) -> None:
        super().__init__(["the server is given to connect()"], params, backend)
        self.server = server

    def connect(self, index: int = 0) -> Any:
        return self._redis

    @cached_property
    def _redis(self) -> _Redis:
        if self.server is None:
            raise NotImplementedError("This needs Redis, and the cache is in local mode.")
        endpoint = self.server.endpoint
        waits: dict[str, Any] = {
            "socket_timeout": endpoint.timeout,
            "socket_connect_timeout": endpoint.timeout,
        }
        options: dict[str, Any] = endpoint.options | waits | {"protocol": 2, "retry": Retry(NoBackoff(), 0)}
        if endpoint.sentinels:
            sentinels: Any = redis.Sentinel
            sentinel = sentinels(endpoint.sentinels, sentinel_kwargs=waits | endpoint.sentinel_options)
            client = sentinel.master_for(options.pop("host"), _Redis, ssl=endpoint.tls, **options)
        else:
            client = _Redis(unix_socket_path=options.pop("path", None), ssl=endpoint.tls, **options)
        client.server = self.server
        return client
