"""A kombu message as the outbox stores it: serialised by the sender, and never opened by the relay."""

import base64
import json
from typing import Any

from kombu import Exchange, Queue, binding, compression, serialization
from kombu.utils import json as typed_json

Envelope = dict[str, Any]

_ABOUT_THE_ATTEMPT = {"retry", "retry_policy", "timeout", "confirm_timeout"}


class Recorder:
    """Stands in for a kombu Producer, so that Celery's own routing and signals run unchanged."""

    def __init__(self) -> None:
        self.envelopes: list[Envelope] = []

    def publish(self, body: Any, serializer: str | None = None, **given: Any) -> None:
        options = {
            name: value
            for name, value in given.items()
            if value is not None and name not in _ABOUT_THE_ATTEMPT
        }
        if "content_type" not in options:
            options["content_type"], options["content_encoding"], body = serialization.dumps(body, serializer)
        if method := options.pop("compression", None):
            body, compressed_as = compression.compress(body, method)
            options["headers"] = options.get("headers", {}) | {"compression": compressed_as}
        if isinstance(exchange := options.get("exchange"), Exchange):
            options["exchange"] = exchange.name
        if isinstance(reply_to := options.get("reply_to"), Queue):
            options["reply_to"] = reply_to.name
        declare = [describe(entity) for entity in options.pop("declare", ())]
        content = {"text": body} if isinstance(body, str) else {"base64": base64.b64encode(body).decode()}
        # Kombu's JSON keeps the types of the dates, UUIDs and decimals in headers.
        plain_options = json.loads(typed_json.dumps(options))
        self.envelopes.append({**content, "options": plain_options, "declare": declare})


def open_envelope(stored: str) -> tuple[str | bytes, dict[str, Any], list[dict[str, Any]]]:
    """The body, the options of `Producer.publish`, and what to declare first."""
    envelope = typed_json.loads(stored) if '"__type__"' in stored else json.loads(stored)
    body = envelope["text"] if "text" in envelope else base64.b64decode(envelope["base64"])
    return body, envelope["options"], envelope["declare"]


def describe(entity: Any) -> dict[str, Any]:
    attributes = {name: value for name, _ in entity.attrs if (value := getattr(entity, name)) is not None}
    if "exchange" in attributes:
        attributes["exchange"] = describe(attributes["exchange"])
    if "bindings" in attributes:
        attributes["bindings"] = [describe(bound) for bound in attributes["bindings"]]
    kind = "queue" if isinstance(entity, Queue) else "exchange" if isinstance(entity, Exchange) else "binding"
    return {"kind": kind, **attributes}


def rebuild(description: dict[str, Any]) -> Any:
    attributes = dict(description)
    if "exchange" in attributes:
        attributes["exchange"] = rebuild(attributes["exchange"])
    if "bindings" in attributes:
        attributes["bindings"] = [rebuild(bound) for bound in attributes["bindings"]]
    kinds: dict[str, Any] = {"queue": Queue, "exchange": Exchange, "binding": binding}
    return kinds[attributes.pop("kind")](**attributes)
