from django.contrib import admin
from django.http import HttpResponse
from django.urls import path

from django_redisops.admin import Dashboard, DashboardAdmin
from django_redisops.contrib.prometheus import metrics_view
from django_redisops.ratelimit import ratelimit

backstage = admin.AdminSite(name="backstage")
backstage.register(Dashboard, DashboardAdmin)

urlpatterns = [
    path("admin/", admin.site.urls),
    path("backstage/", backstage.urls),
    path("metrics", metrics_view),
    path("limited/", ratelimit("5/d", group="door", algorithm="bucket")(lambda request: HttpResponse())),
]
