"""The runner for `manage.py test`."""

import contextlib
import os
from argparse import ArgumentParser
from typing import Any

from django.test import runner
from django.test.utils import iter_test_cases  # type: ignore[attr-defined]

from django_redisops.testing.isolation import clean_slate, isolate_process, use_server
from django_redisops.testing.private_redis import PrivateRedis

_PRIVATE_URL_VARIABLE = "REDISOPS_TEST_URL"  # Workers that are spawned read the settings afresh.


def _init_worker(*args: Any, **kwargs: Any) -> None:
    runner._init_worker(*args, **kwargs)  # type: ignore[attr-defined]
    isolate_process()
    if url := os.environ.get(_PRIVATE_URL_VARIABLE):
        use_server(url)


class _ParallelSuite(runner.ParallelTestSuite):
    init_worker = _init_worker


class TestRunner(runner.DiscoverRunner):
    __test__ = False  # Not a test class, whatever pytest makes of its name.
    parallel_test_suite = _ParallelSuite

    def __init__(self, *args: Any, private_redis: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.private_redis = private_redis
        self._servers = contextlib.ExitStack()

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--private-redis", action="store_true", help="Start a throwaway Redis for the run."
        )

    def setup_test_environment(self, **kwargs: Any) -> None:
        super().setup_test_environment(**kwargs)
        isolate_process()
        if self.private_redis:
            url = os.environ[_PRIVATE_URL_VARIABLE] = self._servers.enter_context(PrivateRedis()).url
            use_server(url)

    def teardown_test_environment(self, **kwargs: Any) -> None:
        with self._servers:
            clean_slate()
            super().teardown_test_environment(**kwargs)

    def run_tests(self, *args: Any, **kwargs: Any) -> int:
        with self._servers:  # Also when set-up fails, after which Django tears nothing down.
            return super().run_tests(*args, **kwargs)

    def build_suite(self, *args: Any, **kwargs: Any) -> Any:
        suite = super().build_suite(*args, **kwargs)
        for test in iter_test_cases(suite):
            test.addCleanup(clean_slate)
        return suite
