"""Private deployments of several Redis processes. Each has a `url`, and `nodes` that a test may stop."""

import contextlib
from dataclasses import dataclass

import redis
from redis.crc import key_slot

from django_redisops.testing.private_redis import PrivateRedis, free_port
from tests.support.waiting import eventually

QUICK_REPLICATION = ("--repl-diskless-sync-delay", "0")


def ask(node, *command):
    """A node's raw reply."""
    connection = redis.Connection("127.0.0.1", node.port, protocol=2, socket_timeout=10)
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        connection.disconnect()


def is_replicating(node):
    return b"master_link_status:up" in ask(node, "INFO", "replication")


@dataclass
class Deployment:
    url: str
    nodes: list

    def node_at(self, port):
        return next(node for node in self.nodes if node.port == int(port))


class ClusterDeployment(Deployment):
    def owner(self, key, informant=None):
        slot = key_slot(key.encode())
        spans = ask(informant or self.nodes[0], "CLUSTER", "SLOTS")
        return self.node_at(next(span[2][1] for span in spans if span[0] <= slot <= span[1]))


@contextlib.contextmanager
def cluster(*, replicas=False):
    """Three masters, first in `nodes`."""
    with contextlib.ExitStack() as stack:
        nodes, bus_ports = [], []
        for _ in range(6 if replicas else 3):
            bus_ports.append(str(free_port()))
            options = (
                "--cluster-enabled",
                "yes",
                "--cluster-port",
                bus_ports[-1],
                "--cluster-node-timeout",
                "2000",
            )
            nodes.append(stack.enter_context(PrivateRedis(*options, *QUICK_REPLICATION)))
        for number, (node, first, last) in enumerate(
            zip(nodes, (0, 5461, 10923), (5460, 10922, 16383), strict=False)
        ):
            ask(node, "CLUSTER", "ADDSLOTSRANGE", first, last)
            ask(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for node in nodes[1:]:
            ask(node, "CLUSTER", "MEET", "127.0.0.1", nodes[0].port, bus_ports[0])
        for node in nodes:
            eventually(lambda node=node: _knows_everyone(node, len(nodes)), timeout=60)
        for master, replica in zip(nodes, nodes[3:], strict=False):
            ask(replica, "CLUSTER", "REPLICATE", ask(master, "CLUSTER", "MYID"))
        for replica in nodes[3:]:
            eventually(lambda replica=replica: is_replicating(replica))
        if replicas:
            eventually(lambda: all(ask(node, "CLUSTER", "NODES").count(b"slave") == 3 for node in nodes))
        yield ClusterDeployment(
            "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes), nodes
        )


def _knows_everyone(node, count):
    members = ask(node, "CLUSTER", "NODES")
    return (
        members.count(b"\n") == count
        and b"handshake" not in members
        and b"state:ok" in ask(node, "CLUSTER", "INFO")
    )


@dataclass
class SentinelDeployment(Deployment):
    sentinel: PrivateRedis

    @property
    def master(self):
        return self.node_at(ask(self.sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "Main")[1])


class _Sentinel(PrivateRedis):
    def __init__(self, master):
        super().__init__()
        self.configuration = self.directory / "sentinel.conf"
        self.configuration.write_text(
            f"sentinel monitor Main 127.0.0.1 {master.port} 1\n"
            "sentinel down-after-milliseconds Main 1000\n"
            "sentinel failover-timeout Main 3000\n"
        )

    ready_line = b"+monitor"

    def command(self, program):
        return [program, self.configuration, "--sentinel", "--bind", "127.0.0.1", "--port", str(self.port)]


@contextlib.contextmanager
def sentinel():
    """A master, its replica and one Sentinel."""
    with (
        PrivateRedis(*QUICK_REPLICATION) as master,
        PrivateRedis("--replicaof", "127.0.0.1", str(master.port), *QUICK_REPLICATION) as replica,
    ):
        eventually(lambda: is_replicating(replica))
        with _Sentinel(master) as watcher:
            eventually(lambda: any(b"ok" in each for each in ask(watcher, "SENTINEL", "REPLICAS", "Main")))
            url = f"redis+sentinel://127.0.0.1:{watcher.port}/Main/0"
            yield SentinelDeployment(url, [master, replica], watcher)
