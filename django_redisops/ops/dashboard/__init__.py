"""The pages in Django's admin."""

VIEW = "django_redisops.view_dashboard"
OPERATE = "django_redisops.operate_dashboard"
