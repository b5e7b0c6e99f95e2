"""Which Redis to use, and how to reach it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from redis.connection import SSLConnection, parse_url

from django_redisops.conf import derived, options

DEFAULT_TIMEOUT = 2.0
NOT_CONFIGURED_HINT = 'Set REDISOPS["URL"] or REDIS_URL, for example to "redis://127.0.0.1:6379/0".'

# Retries, decoding and the protocol version are ours to choose, whatever a URL or a cache asks for.
_REACHING_OPTIONS = {
    "host",
    "port",
    "path",
    "db",
    "username",
    "password",
    "credential_provider",
    "client_name",
}
_URL_FORMS = (
    "redis://host:port/db, rediss://..., unix:///path, redis+sentinel://host:port,host:port/service/db "
    "or redis+cluster://host:port,host:port"
)


class Secret(str):
    """Text that Django's debug page and error mails, which print reprs, do not show."""

    def __repr__(self) -> str:
        return "'********'"


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """With `sentinels`, `options["host"]` names the service whose master they know."""

    options: dict[str, Any]
    tls: bool
    timeout: float
    max_connections: int
    sentinels: tuple[tuple[str, int], ...] = ()
    sentinel_options: dict[str, Any] = field(default_factory=dict)
    cluster_seeds: tuple[tuple[str, int], ...] = ()

    @property
    def waits(self) -> dict[str, Any]:
        """The timeout, as redis-py's options."""
        return {"socket_timeout": self.timeout, "socket_connect_timeout": self.timeout}


def parse_endpoint(
    url: str, source: str = "The Redis URL", cache_options: Mapping[str, Any] | None = None
) -> Endpoint:
    """`cache_options` are the OPTIONS of a django-redis cache, or of Django's own Redis cache."""
    url = Secret(url.strip())
    try:
        return _parse(url, cache_options or {})
    except ValueError:
        pass  # Raised below, outside this block: the original error may quote the password.
    raise ImproperlyConfigured(
        f"{source} is not a Redis URL. Use {_URL_FORMS}, and percent-encode special characters in a password."
    )


def _parse(url: str, cache_options: Mapping[str, Any]) -> Endpoint:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    sentinels = tuple((host, int(port)) for host, port in cache_options.get("SENTINELS", ()))
    service = None
    scheme, _, kind = scheme.partition("+")
    seeds: tuple[tuple[str, int], ...] = ()
    if kind:
        authority, rest = re.split(r"(?=[/?]|$)", rest, maxsplit=1)
        credentials, at, listed = authority.rpartition("@")
        if kind == "cluster":
            seeds, rest = _addresses(listed, 6379), credentials + at + listed.partition(",")[0] + rest
        elif kind == "sentinel" and re.match(r"/[^/?]", rest):
            sentinels, rest = _addresses(listed, 26379), credentials + at + rest[1:]
        else:
            raise ValueError("an unknown scheme, or no service name")
    parts = urlsplit(f"{scheme}://{rest}")
    if parts.fragment or not re.fullmatch(r"/.+" if scheme == "unix" else r"/?[0-9]*/?", parts.path):
        raise ValueError("the path is not a database number or a socket")
    if sentinels:
        service = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])  # Unlike a host, it has case.

    given = {name.lower(): value for name, value in cache_options.items() if value is not None}
    given |= cache_options.get("CONNECTION_POOL_KWARGS", {})
    given |= parse_url(f"{scheme}://{rest}")  # type: ignore[no-untyped-call]
    reaching = {
        name: Secret(value) if name == "password" and isinstance(value, str) else value
        for name, value in given.items()
        if name in _REACHING_OPTIONS or (name.startswith("ssl_") and scheme != "unix")
    }
    tls = issubclass(given.get("connection_class", object), SSLConnection)
    if not tls:
        reaching = {name: value for name, value in reaching.items() if not name.startswith("ssl_")}
    if service:
        reaching["host"] = service
    sentinel_options = dict(cache_options.get("SENTINEL_KWARGS") or {})
    if service and "SENTINELS" not in cache_options:
        sentinel_options = {name: value for name, value in reaching.items() if name.startswith("ssl_")}
        sentinel_options |= {
            "ssl": tls,
            "username": given.get("sentinel_username"),
            "password": given.get("sentinel_password"),
        }
    timeout = options.TIMEOUT or float(given.get("socket_timeout") or DEFAULT_TIMEOUT)
    return Endpoint(reaching, tls, timeout, options.MAX_CONNECTIONS, sentinels, sentinel_options, seeds)


def _addresses(listed: str, default_port: int) -> tuple[tuple[str, int], ...]:
    nodes = [urlsplit(f"//{address.strip()}") for address in listed.split(",")]
    return tuple((node.hostname or "localhost", node.port or default_port) for node in nodes)


def cache_endpoint(location: object, cache_options: Mapping[str, Any], source: str) -> Endpoint | None:
    """The primary server of a cache's LOCATION, if it names any."""
    urls = (
        location
        if isinstance(location, list | tuple)
        else re.split(r"[,;](?=\s*\w+://)", str(location or ""))
    )
    return parse_endpoint(urls[0], source, cache_options) if urls and urls[0].strip() else None


@derived
def configured_endpoint() -> Endpoint | None:
    """None means local mode. Only the settings decide that, never an outage."""
    if options.URL:
        return parse_endpoint(options.URL, 'REDISOPS["URL"]')
    if url := Secret(str(getattr(settings, "REDIS_URL", None) or os.environ.get("REDIS_URL", "")).strip()):
        return parse_endpoint(url, "REDIS_URL")
    cache: Mapping[str, Any] = settings.CACHES.get("default", {})
    if "redis" in cache.get("BACKEND", "").lower():
        return cache_endpoint(cache.get("LOCATION"), cache.get("OPTIONS", {}), "The default cache's LOCATION")
    return None


def redis_is_configured() -> bool:
    return configured_endpoint() is not None
