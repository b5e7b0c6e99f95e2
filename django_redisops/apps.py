import pkgutil
from importlib import import_module
from pathlib import Path

from django.apps import AppConfig
from django.conf import settings

from django_redisops.core.endpoint import Secret


class RedisOpsConfig(AppConfig):
    name = "django_redisops"
    verbose_name = "Redis operations"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        _hide_urls()
        import_module("django_redisops.checks")
        for feature in pkgutil.iter_modules([self.path]):
            # A feature's `checks` module also declares its options and connects its receivers.
            if feature.name != "core" and Path(self.path, feature.name, "checks.py").exists():
                import_module(f"django_redisops.{feature.name}.checks")


def _hide_urls() -> None:
    # Django's debug page and error mails list the settings, and mask only names such as PASSWORD.
    given = getattr(settings, "REDISOPS", None)
    if isinstance(given, dict) and isinstance(given.get("URL"), str):
        given["URL"] = Secret(given["URL"])
    if isinstance(url := getattr(settings, "REDIS_URL", None), str):
        settings.REDIS_URL = Secret(url)
