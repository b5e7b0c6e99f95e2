"""Django's own tests for session engines. They ship only in its source archive, which is fetched once."""

import ast
import subprocess
import sys
import tarfile
import unittest

import django
import pytest
from django.test import SimpleTestCase, override_settings

from django_redisops.sessions import SessionStore
from tests.support.processes import ROOT


def load_mixin():
    archive = ROOT / ".cache" / f"django-{django.__version__}.tar.gz"
    if not archive.exists():
        download = ["download", "--no-deps", "--no-binary", "django", f"django=={django.__version__}"]
        subprocess.run([sys.executable, "-m", "pip", *download, "--dest", archive.parent], check=True)
    with tarfile.open(archive) as source:
        module = ast.parse(
            source.extractfile(f"django-{django.__version__}/tests/sessions_tests/tests.py").read()
        )
    module.body = [
        node
        for node in module.body
        if (isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0))
        or getattr(node, "name", None) == "SessionTestsMixin"
    ]
    namespace = {"__name__": "sessions_tests"}
    exec(compile(module, "sessions_tests/tests.py", "exec"), namespace)
    return namespace["SessionTestsMixin"]


@pytest.mark.timeout(300)
def test_session_tests_mixin():
    # The mixin compares the default expiry with this setting, whose default is two weeks.
    @override_settings(SESSION_COOKIE_AGE=7200)
    class Contract(load_mixin(), SimpleTestCase):
        backend = SessionStore

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Contract).run(result)
    assert [trace for _, trace in result.errors + result.failures] == []
    assert result.testsRun >= 60
    assert result.skipped == []
