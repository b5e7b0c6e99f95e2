import pytest

from tests.realtime.support import Site
from tests.support.browser import page  # noqa: F401


@pytest.fixture
def site(transactional_db, processes, settings, configure):
    """Call `site.start()` once the test has made its settings."""
    settings.ROOT_URLCONF = "tests.realtime.site"
    configure(REALTIME_POLL=0.1)
    return Site(processes)
