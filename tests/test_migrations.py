import pytest
from django.core.management import call_command


@pytest.mark.django_db(databases=["default", "other"])
def test_the_migrations_match_the_models(capsys):
    call_command("makemigrations", "django_redisops", "--check", "--dry-run")
    assert "No changes detected" in capsys.readouterr().out
