from django.contrib import admin

from shop.models import Order, Product

admin.site.register(Product, list_display=["name", "price"])
admin.site.register(
    Order,
    list_display=["__str__", "customer", "status", "total", "mailed", "placed_at"],
    list_filter=["status"],
)
