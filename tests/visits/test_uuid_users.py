import pytest
from django.db import connection

SCRIPT = """
from django.conf import settings
from django.core.management import call_command
from django.test import Client, override_settings
from django_redisops import testing, visits
from django_redisops.sessions import sessions_for
from tests.visits.uuidusers.models import Member

call_command("migrate", "--run-syncdb", verbosity=0)
for field in (None, "last_login"):
    with override_settings(REDISOPS={**settings.REDISOPS, "VISIT_FIELD": field}):
        member, client = Member.objects.create(name=str(field)), Client()
        client.force_login(member)
        Member.objects.update(last_login=None)
        assert client.get("/public").status_code == 200
        assert list(visits.online_users().filter(name=member.name)) == [member]
        assert testing.drain(ignore_delays=True) == 1
        print(field, visits.last_visit(member) is not None, len(sessions_for(member)))
"""


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("database", ["the server's", "sqlite"])
def test_users_with_uuid_keys_are_recorded(processes, database):
    default = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    if database != "sqlite" and connection.vendor != "sqlite":
        default = connection.settings_dict | {"NAME": "uuid_users"}
        connection.cursor().execute("CREATE DATABASE uuid_users")
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "rest_framework", "django_redisops"]
    child = processes.python(
        SCRIPT,
        DATABASES={"default": default},
        INSTALLED_APPS=[*apps, "tests.visits.uuidusers"],
        AUTH_USER_MODEL="uuidusers.Member",
    )
    assert child.finish().split("\n")[-3:] == ["None True 1", "last_login True 1", ""]
