"""The demo runs the supervisord file. This keeps systemd's units in step with it."""

from configparser import ConfigParser

from tests.support.processes import ROOT

DEPLOY = ROOT / "example_project/deploy"


def read(name):
    parser = ConfigParser(interpolation=None)
    parser.read_string((DEPLOY / name).read_text())
    return parser


def test_systemd_starts_the_commands_that_supervisord_does():
    supervisord = read("supervisord.conf")
    for name in supervisord["group:shop"]["programs"].split(","):
        unit = f"shop-{name}.service"
        command = supervisord[f"program:{name}"]["command"]
        assert read(f"systemd/{unit}")["Service"]["ExecStart"] == f"/srv/shop/.venv/bin/{command}"
        assert unit in (DEPLOY / "systemd/shop.target").read_text()
