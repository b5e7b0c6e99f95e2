import random

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_list_or_404, get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from django_redisops import realtime
from django_redisops.ratelimit import ratelimit
from shop import cart
from shop.models import ORDER_CHANNEL, Order, Product
from shop.orders import CardDeclined, place_order


def catalogue(request: HttpRequest) -> HttpResponse:
    return render(request, "shop/catalogue.html", {"products": Product.objects.all()})


@ratelimit("5/5s", algorithm="sliding")
def recommend(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"name": random.choice(get_list_or_404(Product)).name})


@ratelimit("600/m")
@require_POST
def add_to_cart(request: HttpRequest, slug: str) -> HttpResponse:
    cart.add(request, get_object_or_404(Product, slug=slug))
    return _cart_changed(request)


@require_POST
def empty_cart(request: HttpRequest) -> HttpResponse:
    cart.empty(request)
    return _cart_changed(request)


def _cart_changed(request: HttpRequest) -> HttpResponse:
    return redirect("shop:cart") if request.accepts("text/html") else cart_size(request)


def cart_size(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"size": cart.size(request)})


def show_cart(request: HttpRequest) -> HttpResponse:
    lines = cart.lines(request)
    return render(request, "shop/cart.html", {"lines": lines, "total": sum(line.amount for line in lines)})


@login_required
def checkout(request: HttpRequest) -> HttpResponse:
    # A double click makes one order: the second request waits for the session, then finds the cart empty.
    if request.method != "POST" or not (lines := cart.lines(request)):
        return redirect("shop:cart")
    try:
        order = place_order(request.user, lines, request.POST.get("card", ""))
    except CardDeclined:
        messages.error(request, "The card was declined. The order, its event and its mail were rolled back.")
        return redirect("shop:cart")
    cart.empty(request)
    return redirect(order)


@login_required
def orders(request: HttpRequest) -> HttpResponse:
    return render(request, "shop/orders.html", {"orders": request.user.orders.all()[:50]})


@login_required
def order(request: HttpRequest, pk: int) -> HttpResponse:
    # The cursor comes first, so that a change made while the page renders reaches it as an event.
    cursor = realtime.cursor([ORDER_CHANNEL.format(pk=pk)])
    order = get_object_or_404(request.user.orders, pk=pk)
    return render(request, "shop/order.html", {"order": order, "cursor": cursor, "steps": Order.Status})


@login_required
def order_token(request: HttpRequest, pk: int) -> HttpResponse:
    get_object_or_404(request.user.orders, pk=pk)  # Whoever holds the token can read the channel.
    return JsonResponse({"token": realtime.token(request.user, [ORDER_CHANNEL.format(pk=pk)])})
