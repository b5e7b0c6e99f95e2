"""The cart is `{product slug: quantity}` in the session."""

from collections.abc import Callable

from django.http import HttpRequest

from shop.models import Line, Product


def add(request: HttpRequest, product: Product) -> None:
    # Read, change, write: safe from parallel requests, because the read locks the session.
    cart = request.session.get("cart", {})
    cart[product.slug] = cart.get(product.slug, 0) + 1
    request.session["cart"] = cart


def empty(request: HttpRequest) -> None:
    request.session["cart"] = {}


def size(request: HttpRequest) -> int:
    return sum(request.session.get("cart", {}).values())


def lines(request: HttpRequest) -> list[Line]:
    cart = request.session.get("cart", {})
    return [
        Line(product=product, quantity=cart[product.slug], amount=cart[product.slug] * product.price)
        for product in Product.objects.filter(slug__in=cart)
    ]


def context(request: HttpRequest) -> dict[str, Callable[[], int]]:
    return {"cart_size": lambda: size(request)}  # Lazy, so that only pages that show it read the session.
