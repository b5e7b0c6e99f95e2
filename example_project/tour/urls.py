from django.urls import path
from django.views.generic import TemplateView

from tour import views

app_name = "tour"
urlpatterns = [
    path("limits/", TemplateView.as_view(template_name="tour/limits.html"), name="limits"),
    path("sessions/", views.sessions, name="sessions"),
    path("sessions/unlocked/<slug:slug>/", views.add_without_lock, name="add-without-lock"),
    path("visits/", views.visits, name="visits"),
    path("visits/<str:ticket>/", views.visit_panel, name="visit-panel"),
    path("outbox/", views.outbox_page, name="outbox"),
    path("outbox/panel/", views.outbox_panel, name="outbox-panel"),
]
