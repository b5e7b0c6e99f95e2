from django.db import models

from django_redisops import outbox


@outbox.track(fields=["version", "op"])
class Account(models.Model):
    version = models.IntegerField(default=0)
    op = models.TextField()

    objects = outbox.TrackedQuerySet.as_manager()


class Entry(models.Model):
    op = models.TextField()
    account = models.IntegerField()
    version = models.IntegerField()

    class Meta:
        abstract = True


class Order(Entry):
    """Written with the events and jobs, so this table says which of them committed."""


class Receipt(Entry):
    """Written by an atomic subscriber."""
