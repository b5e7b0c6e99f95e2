"""The tables of the SQL queue store. Use them through `django_redisops.queues`."""

from django.db import models


class QueueMessage(models.Model):
    """One index serves every state: `band`, then `place`, is the order in which a state's rows are wanted.

    | state             | band          | place                            |
    | ready             | -priority     | due_us, or 0 in an ordered queue |
    | delayed, retrying | 0             | due_us                           |
    | running           | 0             | when the lease ends              |
    | dead              | error's group | when it died                     |
    """

    queue = models.CharField(max_length=150)
    shard = models.SmallIntegerField()
    state = models.SmallIntegerField()
    band = models.BigIntegerField()
    place = models.BigIntegerField()
    due_us = models.BigIntegerField()
    priority = models.IntegerField()
    claim = models.BigIntegerField(db_default=0)
    failures = models.IntegerField(db_default=0)
    rescues = models.IntegerField(db_default=0)
    crashes = models.IntegerField(db_default=0)
    # A digest of the key that the message holds now, and of the one it takes when it is claimed.
    slot = models.CharField(max_length=40, null=True)
    run_slot = models.CharField(max_length=40, null=True)
    extra = models.TextField()
    payload = models.TextField()

    class Meta:
        db_table = "redisops_message"
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["queue", "shard", "state", "band", "place", "id"], name="redisops_message_order"
            )
        ]
        constraints = [models.UniqueConstraint(fields=["slot"], name="redisops_message_slot")]

    def __str__(self) -> str:
        return f"Message {self.pk} of {self.queue}"


class QueueMinute(models.Model):
    queue = models.CharField(max_length=150)
    minute = models.BigIntegerField()
    done = models.BigIntegerField()
    failed = models.BigIntegerField()
    busy_us = models.BigIntegerField()

    class Meta:
        db_table = "redisops_queue_minute"
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["queue", "minute"], name="redisops_queue_minute_key")]

    def __str__(self) -> str:
        return f"Minute {self.minute} of {self.queue}"
