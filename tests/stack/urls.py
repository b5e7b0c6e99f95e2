import asyncio
import time

from django.contrib import auth
from django.http import HttpResponse
from django.urls import path
from rest_framework.authentication import SessionAuthentication, TokenAuthentication
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView


def item(request, number=0):
    return HttpResponse(request.user.get_username())


async def aitem(request, number=0):
    return HttpResponse((await request.auser()).get_username())


def add(request):
    before = request.session.get("n", 0)
    time.sleep(float(request.GET.get("sleep", 0.002)))
    request.session["n"] = before + 1
    return HttpResponse(str(before + 1))


async def aadd(request):
    before = await request.session.aget("n", 0)
    await asyncio.sleep(float(request.GET.get("sleep", 0.002)))
    await request.session.aset("n", before + 1)
    return HttpResponse(str(before + 1))


def slow_read(request):
    count = request.session.get("n", 0)
    time.sleep(0.2)
    return HttpResponse(str(count))


def public(request):
    return HttpResponse()


async def apublic(request):
    return HttpResponse()


def log_out(request):
    auth.logout(request)
    return HttpResponse()


class Me(APIView):
    authentication_classes = [TokenAuthentication, SessionAuthentication]
    permission_classes = [IsAuthenticated]

    def get(self, request):
        return Response(request.user.get_username())


urlpatterns = [
    path("item/<int:number>", item),
    path("other", item),
    path("add", add),
    path("async/item/<int:number>", aitem),
    path("async/other", aitem),
    path("async/add", aadd),
    path("slow-read", slow_read),
    path("public", public),
    path("async/public", apublic),
    path("logout", log_out),
    path("me", Me.as_view()),
]
