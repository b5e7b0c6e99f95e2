"""The package as users get it: installed in a new environment, outside the checkout, without extras."""

import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.samples import Project, python_samples

VISIT = """
from django.contrib.auth.models import User
from django.test import Client
import django_redisops

assert "site-packages" in django_redisops.__file__
client = Client(headers={"host": "localhost"})
client.force_login(User.objects.create_superuser("admin"))
responses = [client.get("/order/") for _ in range(4)]
assert [response.status_code for response in responses] == [200, 200, 200, 429]
assert responses[2].content == b"This is your order number 3."
assert client.get("/admin/django_redisops/dashboard/").status_code == 200
"""
IMPORT_BEFORE_SETUP = """
import importlib
names = "cache exceptions locks ops outbox queues ratelimit realtime sessions signals testing visits workers"
for name in names.split():
    importlib.import_module(f"django_redisops.{name}")
"""


def pip(python, *arguments):
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *arguments], check=True)


def package_files(folder):
    return {
        path.relative_to(folder) for path in folder.rglob("*.*") if path.is_file() and path.suffix != ".pyc"
    }


@pytest.mark.timeout(600)
def test_a_wheel_and_a_git_url_each_run_the_quickstart(tmp_path, own_redis):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    for name, source in [("wheel", next(tmp_path.glob("*.whl"))), ("git", f"git+{ROOT.as_uri()}")]:
        pip(python, "uninstall", "--yes", "django-redisops")
        pip(python, "install", "--no-compile", source)
        if name == "wheel":
            installed = next(tmp_path.glob("venv/lib/*/site-packages/django_redisops"))
            assert package_files(installed) == package_files(ROOT / "django_redisops")
        (tmp_path / name).mkdir()
        project = Project(tmp_path / name, own_redis.url, python)
        project.lay_out(python_samples(ROOT / "docs/quickstart.md"))
        project.run("-c", IMPORT_BEFORE_SETUP)
        project.run("manage.py", "makemigrations", "shop")
        project.run("manage.py", "migrate")
        project.run("manage.py", "shell", "--command", VISIT)
        assert project.run("manage.py", "redisops_run", "--once").count("New order") == 3
