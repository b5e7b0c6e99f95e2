from django.db import models


class TaskRecord(models.Model):
    """What the Tasks backend knows of one task. Read it through `get_result`."""

    id = models.CharField(primary_key=True, max_length=32)
    status = models.CharField(max_length=16)
    payload = models.TextField()
    progress = models.TextField()
    expires_us = models.BigIntegerField(null=True)  # Set when the task finishes.

    class Meta:
        db_table = "redisops_task"
        default_permissions = ()
        indexes = [models.Index(fields=["expires_us"], name="redisops_task_expiry")]

    def __str__(self) -> str:
        return f"Task {self.pk}"
