from django_redisops.models.leases import Lease


class Dashboard(Lease):
    """Gives the dashboard its permissions and its place in the admin. Its rows are never read.

    It is a proxy because `dumpdata` would look for the table of an unmanaged model.
    """

    class Meta:
        proxy = True
        verbose_name_plural = "dashboard"
        default_permissions = ("view",)
        permissions = [("operate_dashboard", "Can operate dashboard")]
