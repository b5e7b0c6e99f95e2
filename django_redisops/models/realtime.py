"""Realtime history. A channel is known by a digest of its name, since MySQL compares text without case."""

from django.db import models


class RealtimeChannel(models.Model):
    """A channel's counter. It outlives the history, so that no number is used twice."""

    digest = models.CharField(max_length=32, primary_key=True)
    name = models.TextField()  # Percent-encoded, and only for people to read.
    head = models.BigIntegerField()

    class Meta:
        db_table = "redisops_realtime_channel"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.name} at {self.head}"


class RealtimeEvent(models.Model):
    channel = models.CharField(max_length=32)
    seq = models.BigIntegerField()
    name = models.TextField()  # JSON, like `data`.
    data = models.TextField()
    size = models.IntegerField()
    at_us = models.BigIntegerField()

    class Meta:
        db_table = "redisops_realtime_event"
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["channel", "seq"], name="redisops_realtime_seq")]

    def __str__(self) -> str:
        return f"Event {self.seq} of {self.channel}"


class RealtimeDeferred(models.Model):
    """An event that waits for its number."""

    channel = models.CharField(max_length=32)
    channel_name = models.TextField()
    name = models.TextField()
    data = models.TextField()
    at_us = models.BigIntegerField()

    class Meta:
        db_table = "redisops_realtime_deferred"
        default_permissions = ()
        indexes = [models.Index(fields=["channel", "id"], name="redisops_realtime_waiting")]

    def __str__(self) -> str:
        return f"Deferred event of {self.channel_name}"
