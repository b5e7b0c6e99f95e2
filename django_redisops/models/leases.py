"""The tables of `core.sql_leases`."""

from django.db import models


class Lease(models.Model):
    name = models.CharField(max_length=150)
    part = models.IntegerField()
    owner = models.CharField(max_length=32)
    expires_us = models.BigIntegerField()
    fence = models.BigIntegerField()

    class Meta:
        db_table = "redisops_lease"
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["name", "part"], name="redisops_lease_part")]

    def __str__(self) -> str:
        return f"Partition {self.part} of {self.name}"


class LeaseMember(models.Model):
    name = models.CharField(max_length=150)
    owner = models.CharField(max_length=32)
    expires_us = models.BigIntegerField()

    class Meta:
        db_table = "redisops_lease_member"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.owner} in {self.name}"
