"""For an AdminSite of your own: `site.register(Dashboard, DashboardAdmin)`."""

from django.apps import apps
from django.contrib import admin

from django_redisops.models import Dashboard
from django_redisops.ops.dashboard.views import DashboardAdmin

__all__ = ["Dashboard", "DashboardAdmin"]

if apps.is_installed("django.contrib.admin"):
    admin.site.register(Dashboard, DashboardAdmin)
