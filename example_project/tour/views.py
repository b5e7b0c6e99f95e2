"""Pages that show the shop's machinery at work. The shop does not depend on them."""

from django.conf import settings
from django.contrib.admin.views.decorators import staff_member_required
from django.contrib.auth.decorators import login_required
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden
from django.shortcuts import get_list_or_404, render

from django_redisops import outbox
from django_redisops.models import LastVisit
from django_redisops.ratelimit import ratelimit
from django_redisops.sessions import session_readonly
from django_redisops.visits import last_visit
from django_redisops.workers import live_workers
from shop.models import Product
from shop.views import add_to_cart
from tour import traces

staff_only = staff_member_required(login_url="login")
tickets = signing.TimestampSigner(salt="tour.visits")


def sessions(request: HttpRequest) -> HttpResponse:
    return render(request, "tour/sessions.html", {"product": get_list_or_404(Product)[0]})


@session_readonly
def add_without_lock(request: HttpRequest, slug: str) -> HttpResponse:
    """Loses writes on purpose, for comparison. Never change a cart in a read-only view."""
    return add_to_cart(request, slug)


@login_required
def visits(request: HttpRequest) -> HttpResponse:
    context = {"ticket": tickets.sign(request.user.pk), "delay": settings.REDISOPS["VISIT_DELAY"]}
    return render(request, "tour/visits.html", context)


@ratelimit("20/s")
def visit_panel(request: HttpRequest, ticket: str) -> HttpResponse:
    """Polled with a ticket in place of the cookie, or else each look would itself be a visit."""
    try:
        user_id = tickets.unsign(ticket, max_age=3600)
    except signing.BadSignature:
        return HttpResponseForbidden("The ticket is not valid. Reload the page.")
    seen = last_visit(user_id)
    written = LastVisit.objects.filter(user=user_id).values_list("at", flat=True).first()
    return render(request, "tour/visit_panel.html", {"seen": seen, "written": written})


@staff_only
def outbox_page(request: HttpRequest) -> HttpResponse:
    return render(request, "tour/outbox.html")


@ratelimit("20/s")
@staff_only
def outbox_panel(request: HttpRequest) -> HttpResponse:
    context = {
        "waiting": sum(each.pending for each in outbox.backlog()),
        "workers": live_workers(),
        "entries": traces.stream_entries(8),
        "mails": traces.mails(3),
    }
    return render(request, "tour/outbox_panel.html", context)
