from django.contrib import admin
from django.urls import path

from django_redisops.admin import Dashboard, DashboardAdmin

backstage = admin.AdminSite(name="backstage")
backstage.register(Dashboard, DashboardAdmin)

urlpatterns = [
    path("admin/", admin.site.urls),
    path("backstage/", backstage.urls),
]
