from django.urls import path

from shop import views

app_name = "shop"
urlpatterns = [
    path("", views.catalogue, name="catalogue"),
    path("recommend/", views.recommend, name="recommend"),
    path("cart/", views.show_cart, name="cart"),
    path("cart/size/", views.cart_size, name="cart-size"),
    path("cart/add/<slug:slug>/", views.add_to_cart, name="add"),
    path("cart/empty/", views.empty_cart, name="empty"),
    path("checkout/", views.checkout, name="checkout"),
    path("orders/", views.orders, name="orders"),
    path("orders/<int:pk>/", views.order, name="order"),
    path("orders/<int:pk>/token/", views.order_token, name="order-token"),
]
