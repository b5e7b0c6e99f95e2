import atexit

from django.apps import AppConfig

from django_redisops.contrib.prometheus import counters


class PrometheusConfig(AppConfig):
    name = "django_redisops.contrib.prometheus"
    label = "redisops_prometheus"

    def ready(self) -> None:
        for signal, receiver in counters.RECEIVERS.items():
            signal.connect(receiver)
        atexit.register(counters.flush_at_exit)
