from django.db import models

from django_redisops.models import LastVisit


class Change(models.Model):
    """A committed write of an order. Those of one order are numbered under its lock, so in commit order."""

    order = models.IntegerField()
    status = models.TextField()
    mailed = models.BooleanField()
    at = models.FloatField()


class Visit(models.Model):
    """A committed write of a last visit, numbered likewise."""

    user = models.IntegerField()
    seen = models.FloatField()


class Receipt(models.Model):
    """Written by an atomic subscriber."""

    order = models.IntegerField()
    op = models.TextField()


def _trigger(source, log, values):
    return f"""
        CREATE FUNCTION log_{source}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO {log._meta.db_table} VALUES (DEFAULT, {values}); RETURN NULL;
        END $$;
        CREATE TRIGGER log AFTER INSERT OR UPDATE ON {source} FOR EACH ROW EXECUTE FUNCTION log_{source}();
    """


# PostgreSQL fills the first two tables, so what they say owes nothing to the code under test.
TRIGGERS = (
    _trigger("shop_order", Change, "NEW.id, NEW.status, NEW.mailed, EXTRACT(EPOCH FROM clock_timestamp())"),
    _trigger(LastVisit._meta.db_table, Visit, "NEW.user_id, EXTRACT(EPOCH FROM NEW.at)"),
)
