import asyncio
import dataclasses
import datetime
import enum
import itertools
from decimal import Decimal

import pytest
from django.contrib.auth.models import AnonymousUser, Group, User
from django.http import QueryDict
from django.utils.functional import SimpleLazyObject

from django_redisops.cache import cached
from django_redisops.cache.fingerprints import fingerprint

pytestmark = pytest.mark.usefixtures("cache")
serial = itertools.count()


@cached(ttl=datetime.timedelta(hours=1))
def price(item, currency="EUR", **extras):
    return next(serial)


@cached()
async def aprice(item):
    return next(serial)


@dataclasses.dataclass
class Cart:
    number: int

    @cached(ttl=60)
    def total(self, currency="EUR"):
        return next(serial)


def test_equal_calls_share_a_result_until_it_is_invalidated(cache):
    first, other = price(1), price(2)
    assert [price(1, "EUR"), price(currency="EUR", item=1)] == [first, first]
    assert price(1, a=1, b=2) == price(1, b=2, a=1) != first
    assert {3500 < cache.ttl(key) <= 3600 for key in cache.keys("*")} == {True}
    price.invalidate(item=1)
    assert (price(1) != first, price(2)) == (True, other)
    total = Cart(1).total()
    price.invalidate_all()
    assert (price(2) != other, Cart(1).total()) == (True, total)


def test_different_arguments_never_share_a_result():
    noon = datetime.datetime(2030, 1, 1, 12)
    values = [
        1,
        "1",
        1.0,
        True,
        None,
        "None",
        b"1",
        Decimal(1),
        (1,),
        [1],
        {1},
        {1: 1},
        ("a", "b"),
        ("a','b",),
    ]
    values += [noon, noon.replace(tzinfo=datetime.UTC), noon.date(), Cart(1), Cart, AnonymousUser()]
    values += [User(pk=1), User(pk=2), Group(pk=1), QueryDict("a=1&a=2"), QueryDict("a=2")]
    results = [price(value) for value in values]
    assert len(set(results)) == len(values)
    assert [price(value) for value in values] == results
    assert price(SimpleLazyObject(lambda: User(pk=1))) == price(User(pk=1))
    assert fingerprint({0, 8}) == fingerprint({8, 0})


def test_an_argument_without_an_identity_needs_a_key(rf):
    for value in (rf.get("/"), User(), [object()]):
        with pytest.raises(TypeError, match=r"cannot make a key for price: .* `key=`"):
            price(value)
    for key in ("{request.path}", lambda request: request.path):
        page = cached(key=key)(lambda request: next(serial))
        assert page(rf.get("/a")) == page(rf.get("/a")) != page(rf.get("/b"))


def test_methods():
    first, second = Cart(1).total(), Cart(2).total()
    assert Cart(1).total() == first != second
    Cart(1).total.invalidate()
    assert (Cart(1).total() != first, Cart.total(Cart(2))) == (True, second)


def test_closures_of_one_name_keep_their_own_results():
    def reader(source):
        return cached()(lambda: str(source))

    sources = [1, 2, object(), object()]
    assert [reader(source)() for source in sources] == list(map(str, sources))


@pytest.mark.parametrize(
    "backend", ["django_redisops.cache.RedisCache", "django.core.cache.backends.locmem.LocMemCache"]
)
def test_async_functions(make_cache, backend):
    make_cache(BACKEND=backend)

    async def use():
        first, again = await aprice(1), await aprice(1)
        await aprice.ainvalidate(1)
        return first == again != await aprice(1)

    assert asyncio.run(use())


def test_misuse_is_refused_at_once():
    def rows():
        yield 1

    with pytest.raises(TypeError, match="parentheses"):
        cached(rows)
    with pytest.raises(TypeError, match="generator"):
        cached()(rows)
    with pytest.raises(TypeError, match="below any @classmethod"):
        cached()(classmethod(rows))
    with pytest.raises(ValueError, match="ttl must be seconds"):
        cached(ttl="1 hour")


def test_a_row_can_be_invalidated_without_loading_it(db):
    user = User.objects.create_user("ann")
    first = price(user)
    price.invalidate(User(pk=user.pk))
    assert price(user) != first


def test_flags_without_a_name_keep_their_own_results():
    mode = enum.IntFlag("Mode", ["READ"])
    assert price(mode(2)) != price(mode(4))
