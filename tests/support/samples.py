"""Runs a manual page's Python samples in a new project, as a reader would."""

import ast
import os
import re
import subprocess
import sys

from tests.support.processes import ROOT

# Statement by statement, with the workers' work done in between.
RUN_STATEMENTS = """
import ast, importlib, inspect, json, pathlib, unittest
import django
django.setup()
from django.core.management import call_command
from django.test import Client
from django_redisops import testing

modules, samples = json.loads(pathlib.Path("samples.json").read_text())
call_command("check", "--tag", "redisops")
call_command("makemigrations", "shop", skip_checks=True)
call_command("migrate", verbosity=0, skip_checks=True)
reader = importlib.import_module("shop.views").__dict__
for module in modules:
    reader.update({k: v for k, v in vars(importlib.import_module(module)).items() if k[0] != "_"})
for sample in samples:
    before = set(reader)
    for statement in ast.parse(sample).body:
        exec(compile(ast.Module([statement], []), "sample", "exec"), reader)
        testing.drain()
    for name in set(reader) - before:
        if name.startswith("test_"):
            reader[name](Client(headers={"host": "localhost"}))
        elif name.endswith("Tests"):
            result = unittest.defaultTestLoader.loadTestsFromTestCase(reader[name]).run(unittest.TestResult())
            assert result.wasSuccessful(), result.errors + result.failures
"""


def python_samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def is_settings(sample):
    return all(re.match(r"[A-Z_]+\b", ast.unparse(statement)) for statement in ast.parse(sample).body)


class Project:
    def __init__(self, folder, redis_url, python=sys.executable):
        self.folder = folder
        self.python = python
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.environment |= {"REDIS_URL": redis_url, "DJANGO_SETTINGS_MODULE": ""}
        if python == sys.executable:
            self.environment["PYTHONPATH"] = str(ROOT)
        self.run("-m", "django", "startproject", "mysite", ".")
        self.run("-m", "django", "startapp", "shop")
        self.environment["DJANGO_SETTINGS_MODULE"] = "mysite.settings"

    def run(self, *arguments):
        result = subprocess.run(
            [self.python, *arguments], cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def add_settings(self, text):
        with (self.folder / "mysite/settings.py").open("a") as settings:
            settings.write(f"\n{text}\n")

    def lay_out(self, samples):
        """Save the samples that are settings or name their file. Returns those modules, and the rest."""
        modules, others = [], []
        for sample in samples:
            if is_settings(sample):
                self.add_settings(sample)
            elif named := re.match(r"# ([\w/]+)\.py", sample):
                path = self.folder / f"{named[1]}.py"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(sample)
                modules.append(named[1].replace("/", "."))
            else:
                others.append(sample)
        return modules, others
