from django_redisops.visits.middleware import LastVisitMiddleware
from django_redisops.visits.reading import alast_visit, aonline_users, last_visit, online_users

__all__ = ["LastVisitMiddleware", "alast_visit", "aonline_users", "last_visit", "online_users"]
