import pytest
from django.core.cache import caches

BACKEND = "django_redisops.cache.RedisCache"


@pytest.fixture
def make_cache(settings, configure, tmp_path):
    configure(LOCAL_DIR=str(tmp_path / "local"))

    def make_cache(alias="default", **params):
        settings.CACHES = {**settings.CACHES, alias: {"BACKEND": BACKEND, **params}}
        return caches[alias]

    return make_cache


@pytest.fixture(params=["redis", "files"])
def either_store(request, configure):
    if request.param == "files":
        configure(URL=None)


@pytest.fixture
def cache(make_cache):
    return make_cache()
