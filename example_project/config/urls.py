from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from django_redisops import realtime

urlpatterns = [
    path("", include("shop.urls")),
    path("tour/", include("tour.urls")),
    path("events/", realtime.sse_view, name="events"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
]
