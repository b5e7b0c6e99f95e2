"""Which servers this run uses, from TEST_REDIS and TEST_DATABASE, and which tests concern them."""

import os

# The first of each is the default.
REDIS_KINDS = ("one-node-cluster", "standalone", "sentinel", "cluster", "valkey", "tls")
DATABASE_KINDS = ("postgresql", "pgbouncer", "mariadb", "mysql", "sqlite")


def _known(kind, kinds, source):
    if kind not in kinds:
        raise ValueError(f"{source} must be one of {', '.join(kinds)}; got {kind!r}.")
    return kind


def _chosen(variable, kinds):
    return _known(os.environ.get(variable, "").strip().lower() or kinds[0], kinds, variable)


REDIS = _chosen("TEST_REDIS", REDIS_KINDS)
DATABASE = _chosen("TEST_DATABASE", DATABASE_KINDS)


def _names_this_run(marker):
    named = {_known(kind, REDIS_KINDS + DATABASE_KINDS, f"{marker.name}'s server") for kind in marker.args}
    return bool(named & {REDIS, DATABASE})


def _repeats_the_default_run(test):
    """A test that brings its own Redis is the same on every topology, though not on Valkey."""
    brings_redis = "own_redis" in test.fixturenames or test.get_closest_marker("brings_redis")
    uses_database = test.get_closest_marker("django_db") or "django_db_setup" in test.fixturenames
    on_another_database = uses_database and DATABASE_KINDS[0] != DATABASE
    return brings_redis and REDIS not in (REDIS_KINDS[0], "valkey") and not on_another_database


def concerns(test):
    return (
        all(map(_names_this_run, test.iter_markers("only_on")))
        and not any(map(_names_this_run, test.iter_markers("not_on")))
        and not _repeats_the_default_run(test)
    )
