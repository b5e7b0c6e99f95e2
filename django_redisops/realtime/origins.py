"""Which pages may open a WebSocket. Browsers apply no same-origin rule to one."""

from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import split_domain_port, validate_host
from django.utils.http import is_same_domain


def origin_is_allowed(origin: str | None, host: str) -> bool:
    """The request's own host, a host that ALLOWED_HOSTS names, or one of CSRF_TRUSTED_ORIGINS."""
    if origin is None:
        return True  # Not a browser, so it could send any origin that it liked.
    try:
        scheme, place, *_ = urlsplit(origin.lower())
    except ValueError:
        return False
    if not (domain := split_domain_port(place)[0]):
        return False
    if place == host.lower() or validate_host(
        domain, [name for name in settings.ALLOWED_HOSTS if name != "*"]
    ):
        return True
    trusted = [urlsplit(url.lower()) for url in settings.CSRF_TRUSTED_ORIGINS]
    return any(url.scheme == scheme and is_same_domain(place, url.netloc.lstrip("*")) for url in trusted)
