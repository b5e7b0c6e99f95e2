import io
import re
import time

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.test import Client

from django_redisops import outbox
from django_redisops.models import OutboxMessage
from django_redisops.queues import DeadLetters
from django_redisops.queues.store import Tally
from django_redisops.workers import pauses
from tests.ops.support import HOME, bury, reject

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("site")]
sql_only = pytest.mark.parametrize("store", ["sql"])

ACT = HOME + "act/"
TABS = ["", "dead/", "workers/", "limits/", "users/", "users/?q=a"]
PAUSE = {"action": "pause", "to": "all:"}


def staff(*permissions, **options):
    user = User.objects.create(username=f"staff {permissions}", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = Client(**options)
    client.force_login(user)
    return client


def test_viewing_and_operating_are_separate_permissions(client):
    nobody, viewer, operator = staff(), staff("view_dashboard"), staff("operate_dashboard")
    for path in TABS:
        codes = [each.get(HOME + path).status_code for each in (client, nobody, viewer, operator)]
        assert codes == [302, 403, 200, 200]
    assert [HOME in each.get("/admin/").text for each in (nobody, viewer)] == [False, True]
    assert [ACT in each.get(HOME + "workers/").text for each in (viewer, operator)] == [False, True]
    assert [each.post(ACT, PAUSE).status_code for each in (client, nobody, viewer)] == [302, 403, 403]
    assert pauses() == []
    operator.post(ACT, PAUSE)
    assert len(pauses()) == 1


def test_a_change_needs_a_post_with_a_csrf_token():
    operator = staff("operate_dashboard", enforce_csrf_checks=True)
    assert operator.get(ACT, PAUSE).status_code == 405
    assert operator.post(ACT, PAUSE).status_code == 403
    assert pauses() == []


@pytest.mark.django_db(transaction=True)
def test_data_stays_text_and_nothing_is_inline(admin_client, declare):
    name, markup = "a/<i>&b#", "</pre><script>alert(1)</script>"
    queue = declare(name, handler=reject)
    bury(queue, *[markup] * 51)
    outbox.publish("a", {})
    OutboxMessage.objects.update(destination="stream:<i>")
    (letter,) = DeadLetters(queue).page(limit=1)
    pages = [
        admin_client.get(HOME),
        admin_client.get(HOME + "queue/", {"name": name, "wait": markup}),
        admin_client.get(HOME + "dead/"),
        admin_client.get(HOME + "dead/letters/", {"queue": name, "group": letter.group, "page": 2}),
        admin_client.get(HOME + "dead/letter/", {"queue": name, "id": letter.id}),
        admin_client.get(HOME + "users/", {"q": markup}),
        admin_client.post(ACT, {"action": "discard", "queue": name, "which": "selected", "id": markup}),
    ]
    for response in pages:
        assert response.status_code == 200
        assert "&lt;" in response.text
        assert not re.search(r"<i>|<script(?! src=)|<style| style=| on\w+=", response.text)
    assert pages[3].text.count('type="checkbox"') == 1
    assert "?name=a/%3Ci%3E%26b%23" in pages[0].text


@sql_only
def test_charts_and_erlang_c_in_a_language_with_decimal_commas(admin_client, declare, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    # 100 messages in half an hour, at three minutes each, is a load of 10: so is 200 a minute at 3 s.
    declare().store_for(None).record(Tally(int(time.time() // 60) - 1, 150, 50, 600_000_000))
    text = admin_client.get(HOME + "queue/", {"name": "work", "wait": 1 / 3}).text
    assert "14 consumers" in text
    bars = re.findall(r'<rect class="ro-(\w+)" x="[0-9.]+%" y="(\S+)" width="\S+" height="(\S+)"', text)
    assert bars == [("failed", "75.00%", "25.00%"), ("done", "0.00%", "75.00%")]


@sql_only
@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_it_opens_without_redis(own_redis, configure, settings, declare, admin_user, outage):
    configure(TIMEOUT=0.2)
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.db"
    declare().push_many([{}] * 1234)
    declare("fast", store="redis")
    operator = staff("operate_dashboard")
    paths = [*TABS, "queue/?name=fast", "dead/letters/?queue=fast", f"users/sessions/?id={admin_user.pk}"]
    with getattr(own_redis, outage)():
        pages = [operator.get(HOME + path) for path in paths]
        assert "may not have been made" in operator.post(ACT, PAUSE, follow=True).text
    assert {response.status_code for response in pages} == {200}
    assert "1,234" in pages[0].text
    assert all("ro-trouble" in response.text for response in pages[:-1])


def test_nobody_gets_in_on_a_session_that_cannot_be_read(own_redis):
    viewer = staff("view_dashboard")
    with own_redis.stopped():
        assert viewer.get(HOME).status_code == 503


def test_it_opens_in_local_mode(configure, settings):
    configure(URL=None)
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.db"
    settings.MIDDLEWARE = settings.MIDDLEWARE[:3]
    viewer = staff("view_dashboard")
    for path in TABS:
        assert (response := viewer.get(HOME + path)).status_code == 200
        assert "ro-trouble" not in response.text


@sql_only
def test_bad_input_is_explained(admin_client, declare):
    declare()
    for path, code, words in [
        ("queue/?name=nope", 404, "No queue is named"),
        ("dead/letters/?queue=work&group=x", 400, "12 hexadecimal digits"),
        ("dead/letters/?queue=work&page=0", 400, "The page must be"),
        (f"dead/letters/?queue=outbox&page={10**24}", 200, "no dead letters here"),
        ("dead/letter/?queue=outbox&id=7", 404, "no such dead letter"),
        ("users/sessions/?id=x%00", 404, "No user has"),
        ("users/?q=%00", 200, "No user matches"),
    ]:
        response = admin_client.get(HOME + path)
        assert (response.status_code, words in response.text) == (code, True), path
    for form, words in [
        ({"action": "flush"}, "no action called"),
        ({"action": "pause"}, "Choose all workers"),
        ({"action": "pause", "to": "role:"}, "is blank"),
        ({"action": "throttle", "to": "all:", "rate": "fast"}, "messages per second"),
        ({"action": "discard", "queue": "work", "which": "group", "confirmed": 1}, "were selected"),
        ({"action": "reset", "id": "x"}, "not the id of a refused caller"),
    ]:
        response = admin_client.post(ACT, {**form, "back": "//elsewhere.invalid/"})
        assert response.url == HOME
        assert words in admin_client.get(HOME).text
    assert pauses() == []


def test_ending_your_own_sessions_spares_the_one_in_use(admin_client, admin_user):
    Client().force_login(admin_user)
    response = admin_client.post(ACT, {"action": "end_sessions", "id": admin_user.pk}, follow=True)
    assert "Ended 1 session of admin." in response.text


def test_a_custom_site_links_to_itself(admin_client):
    home = HOME.replace("admin", "backstage")
    text = admin_client.get(home + "workers/").text
    assert f'action="{home}act/"' in text
    assert '"/admin/' not in text
    assert admin_client.post(home + "act/", PAUSE).url == home


def test_the_model_needs_no_table():
    call_command("dumpdata", "django_redisops", stdout=(out := io.StringIO()))
    assert out.getvalue().strip() == "[]"
