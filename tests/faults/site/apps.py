from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "tests.faults.site"

    def ready(self):
        from tests.faults.site import timing

        timing.shorten_leases()
        timing.widen_races()
