"""People who log in to the shop, fill a cart from two tabs at once, check out and watch their order."""

import itertools
import json
import re
import threading
import time
from dataclasses import dataclass

from shop.models import Order

from django_redisops.sessions.keys import id_of
from tests.faults import terms
from tests.faults.client import events
from tests.faults.history import record

CHANGES_PER_ORDER = len(Order.Status) + 1  # One for each status, and one for the mail.
RELOADS = 10


@dataclass
class Cart:
    """A session, from its login to its one checkout."""

    session: str
    wanted: int

    def request(self, client, action, path, form=None):
        return client.request(action, path, id_of(self.session), self.session, form)

    def note(self, reply, saw=None, left=None):
        """How many plants the request found in the cart, and how many it left there."""
        record("cart", tag=id_of(self.session), op=reply.op, sent=reply.sent, saw=saw, left=left)


class Shopper:
    """Each tab is a client of another web server. A call takes one step, and says whether it succeeded."""

    def __init__(self, username, most_plants, events_port):
        self.username, self.most_plants, self.events_port = username, most_plants, events_port
        self.cart = None
        self._logging_in, self._taking = threading.Lock(), threading.Lock()

    def __call__(self, client):
        if (cart := self.cart) is None:
            self._log_in(client)
        elif cart.wanted > 0:
            return self._add(client, cart)
        elif self._take(cart):
            self._check_out(client, cart)
            cart.request(client, "logout", "/logout/", {})
        return False

    def _take(self, cart):
        with self._taking:
            if is_current := self.cart is cart:
                self.cart = None
        return is_current

    def _log_in(self, client):
        if not self._logging_in.acquire(blocking=False):
            return
        reply = client.request(
            "login", "/login/", form={"username": self.username, "password": terms.PASSWORD}
        )
        if reply.status == 302:
            cart = Cart(reply.session, client.random.randint(1, self.most_plants))
            cart.note(reply, left=0)
            self.cart = cart
        self._logging_in.release()

    def _add(self, client, cart):
        reply = cart.request(client, "add", "/cart/add/fern/", {})
        # Once the other tab has gone to the checkout, the cart may rightly be empty or logged out.
        if reply.status != 200 or self.cart is not cart:
            return False
        if reply.session != cart.session:
            cart.note(reply, saw=terms.GONE)
            self._take(cart)
            return False
        size = json.loads(reply.text)["size"]
        cart.note(reply, saw=size - 1, left=size)
        cart.wanted -= 1
        return True

    def _check_out(self, client, cart):
        card = client.random.choice(["good"] * 4 + ["declined"])
        reply = cart.request(client, "checkout", "/checkout/", {"card": card})
        if reply.status != 302:
            return
        if reply.location.startswith("/login/"):
            cart.note(reply, saw=terms.GONE)
        elif reply.location != "/cart/":
            self._watch(client, cart, reply)
        elif card == "good":
            cart.note(reply, saw=0)

    def _watch(self, client, cart, checkout):
        order = int(checkout.location.split("/")[2])
        record("ordered", **terms.state(order))
        if not (page := _load(client, cart, "order page", checkout.location)):
            return
        cart.note(checkout, saw=int(re.search(r"\N{MULTIPLICATION SIGN} (\d+)", page)[1]))
        if grant := _load(client, cart, "token", f"{checkout.location}token/"):
            cursor = json.loads(re.search(r'cursor: (".*")', page)[1])
            patience = client.random.choice([1, None])
            arguments = (self.events_port, order, json.loads(grant)["token"], cursor, patience)
            threading.Thread(target=_follow, args=arguments, daemon=True).start()


def _load(client, cart, action, path):
    """The page's text, or None if the shopper was logged out or gave up."""
    for _ in range(RELOADS):
        reply = cart.request(client, action, path)
        if reply.status in (200, 302):
            return reply.text
        time.sleep(0.3)
    return None


def _follow(port, order, token, cursor, patience):
    """As the page's script does. An impatient page leaves after each event, and resumes."""
    seq = int(cursor.rpartition("=")[2])
    record("page opened", order=order, after=seq)
    while seq < CHANGES_PER_ORDER:
        for message, next_cursor in itertools.islice(events(port, token, cursor), patience):
            seq, cursor = message["seq"], next_cursor
            record("delivery", sink="page", seq=seq, **terms.state(**message["data"]))
            if seq >= CHANGES_PER_ORDER:
                return
        time.sleep(0.4)
