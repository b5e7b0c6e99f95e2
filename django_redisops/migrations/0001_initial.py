import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.CreateModel(
            name="LastVisit",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="redisops_last_visit",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="LeaseMember",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=150)),
                ("owner", models.CharField(max_length=32)),
                ("expires_us", models.BigIntegerField()),
            ],
            options={
                "db_table": "redisops_lease_member",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=150)),
                ("part", models.IntegerField()),
                ("owner", models.CharField(max_length=32)),
                ("expires_us", models.BigIntegerField()),
                ("fence", models.BigIntegerField()),
            ],
            options={
                "db_table": "redisops_lease",
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("name", "part"), name="redisops_lease_part")],
            },
        ),
    ]
