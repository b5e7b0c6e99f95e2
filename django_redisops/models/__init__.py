from django_redisops.models.visits import LastVisit

__all__ = ["LastVisit"]
