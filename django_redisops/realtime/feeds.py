"""Publishing a tracked model's changes."""

from collections.abc import Callable, Iterable, Sequence

from django.core.exceptions import ImproperlyConfigured

from django_redisops.outbox import Change
from django_redisops.realtime.publishing import publish_many

Chooser = Callable[[Change], str | Iterable[str] | None]


def feed(channel: str | Chooser, *, deferred: bool = True) -> Callable[[Sequence[Change], str], None]:
    """A feed for `outbox.track`. `channel` is a template such as "orders:{pk}", or a function of the change.

    It defers by default, so that adding a feed cannot make saves deadlock that did not before.
    """
    if not isinstance(channel, str) and not callable(channel):
        raise TypeError(f'realtime.feed takes a template such as "orders:{{pk}}" or a function: {channel!r}.')

    def publish_changes(changes: Sequence[Change], using: str) -> None:
        events = [(name, change.data, change.topic) for change in changes for name in _names(channel, change)]
        publish_many(events, deferred=deferred, using=using)

    return publish_changes


def _names(channel: str | Chooser, change: Change) -> Iterable[str]:
    if not isinstance(channel, str):
        chosen = channel(change)
        return [chosen] if isinstance(chosen, str) else dict.fromkeys(chosen or ())
    try:
        return [channel.format_map(change.data)]
    except KeyError as error:
        raise ImproperlyConfigured(
            f"realtime.feed({channel!r}) needs the field {error}, but {change.topic} has only "
            f"{', '.join(change.data)}. Add it to outbox.track(fields=...)."
        ) from None
