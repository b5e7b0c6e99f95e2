"""The dashboard's URLs, and who may use them."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.views.decorators.http import require_POST, require_safe

from django_redisops.exceptions import RedisUnavailable
from django_redisops.ops.dashboard import OPERATE, VIEW, pages
from django_redisops.ops.dashboard.actions import ACTIONS, chosen_letters
from django_redisops.ratelimit import ratelimit_exempt
from django_redisops.sessions import session_readonly

logger = logging.getLogger("django_redisops.ops")

TABS = {
    "changelist": "Overview",
    "dead": "Dead letters",
    "workers": "Workers",
    "callers": "Rate limits",
    "users": "Users",
}
# By URL name: the path, the page and its tab. The admin's index links to a model's "changelist".
PAGES = {
    "changelist": ("", pages.overview, "changelist"),
    "queue": ("queue/", pages.queue, "changelist"),
    "dead": ("dead/", pages.dead, "dead"),
    "letters": ("dead/letters/", pages.letters, "dead"),
    "letter": ("dead/letter/", pages.letter, "dead"),
    "workers": ("workers/", pages.workers, "workers"),
    "callers": ("limits/", pages.callers, "callers"),
    "users": ("users/", pages.users, "users"),
    "user": ("users/sessions/", pages.user, "users"),
}
_URL_NAME = "django_redisops_dashboard_{}"


class DashboardAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(VIEW) or self.has_operate_permission(request)

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(OPERATE)

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": self.has_view_permission(request)}

    def get_urls(self) -> list[URLPattern]:
        views: dict[str, tuple[str, Callable[..., HttpResponse]]] = {
            name: (route, require_safe(partial(self._show, name=name))) for name, (route, *_) in PAGES.items()
        }
        views["act"] = ("act/", require_POST(self._act))
        return [
            path(route, self._guard(view), name=_URL_NAME.format(name))
            for name, (route, view) in views.items()
        ]

    def _guard(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        # A rate limit would need Redis, and a bulk retry should hold neither the session nor a transaction.
        guarded = ratelimit_exempt(session_readonly(self.admin_site.admin_view(view)))
        for alias in connections:
            guarded = transaction.non_atomic_requests(alias)(guarded)
        return guarded

    def _show(self, request: HttpRequest, name: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        _, page, tab = PAGES[name]
        try:
            return self._render(request, page.__name__, tab, page(request.GET))
        except (LookupError, ValueError, RedisUnavailable, ImproperlyConfigured) as error:
            code = 404 if isinstance(error, LookupError) else 400 if isinstance(error, ValueError) else 200
            return self._render(request, "base", tab, {"title": TABS[tab], "error": str(error)}, code)

    def _act(self, request: HttpRequest) -> HttpResponse:
        if not self.has_operate_permission(request):
            raise PermissionDenied
        name, home = request.POST.get("action", ""), self._url("changelist")
        back = request.POST.get("back", "")
        back = back if back.startswith(home) and back.isprintable() and len(back) < 2000 else home
        try:
            if name not in ACTIONS:
                raise ValueError(f"There is no action called {name!r}.")
            if name == "discard" and "confirmed" not in request.POST:
                question = {"title": "Are you sure?", "back": back, **chosen_letters(request)}
                return self._render(request, "discard", "dead", question)
            outcome = ACTIONS[name](request)
        except RedisUnavailable as error:
            messages.error(request, f"{error} Look again once it is back: the change may not have been made.")
        except (LookupError, ValueError, ImproperlyConfigured) as error:
            messages.error(request, str(error))
        else:
            form = {
                key: values
                for key, values in request.POST.lists()
                if key not in ("csrfmiddlewaretoken", "back")
            }
            logger.warning("%r used the dashboard: %r gave %r", request.user.get_username(), form, outcome)
            messages.success(request, outcome)
        return HttpResponseRedirect(back)

    def _url(self, name: str) -> str:
        return reverse(f"admin:{_URL_NAME.format(name)}", current_app=self.admin_site.name)

    def _render(
        self, request: HttpRequest, template: str, tab: str, context: pages.Context, status: int = 200
    ) -> HttpResponse:
        request.current_app = self.admin_site.name
        urls = {name: self._url(name) for name in (*PAGES, "act")}
        frame = {
            "urls": urls,
            "tabs": [(label, urls[name], name == tab) for name, label in TABS.items()],
            "can_operate": self.has_operate_permission(request),
            "request": request,
        }
        context = self.admin_site.each_context(request) | frame | context
        return TemplateResponse(request, f"django_redisops/dashboard/{template}.html", context, status=status)
