from django.conf import settings
from django.db import models


class LastVisit(models.Model):
    user = models.OneToOneField(
        settings.AUTH_USER_MODEL,
        on_delete=models.CASCADE,
        primary_key=True,
        related_name="redisops_last_visit",
    )
    at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"User {self.pk} at {self.at}"
