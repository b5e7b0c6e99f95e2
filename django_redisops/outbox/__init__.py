"""Events that commit with your data. See docs/outbox.md."""

from django_redisops.outbox.capture.bulk import TrackedQuerySet
from django_redisops.outbox.capture.install import track
from django_redisops.outbox.capture.trackers import Change
from django_redisops.outbox.topics import stream_key
from django_redisops.outbox.writing import apublish, enqueue, muted, publish

__all__ = ["Change", "TrackedQuerySet", "apublish", "enqueue", "muted", "publish", "stream_key", "track"]
