"""A proxy in front of every Redis node, all in one process, which drops replies when told to."""

import contextlib
import os
import signal
import socket
import threading
import time

from django_redisops.core import links
from tests.faults.forking import child
from tests.faults.history import record
from tests.support.proxy import LossyProxy


class _RecordedDrop(threading.Event):
    def clear(self):
        super().clear()
        record("reply dropped")


class _Proxy(LossyProxy):
    """It outlives its node: while that is down, each connection is accepted and cut."""

    def __init__(self, port):
        super().__init__(port)
        self._dropping = _RecordedDrop()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            try:
                server = socket.create_connection(self._upstream)
            except OSError:
                client.close()
                continue
            for source, target in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(
                    target=self._pump, args=(source, target, source is server), daemon=True
                ).start()


class Network:
    def __init__(self, ports, pid):
        self._ports, self._pid = ports, pid

    def drop_a_reply_of_each_node(self):
        os.kill(self._pid, signal.SIGUSR1)

    def route_through_proxies(self):
        """Sentinels and Clusters announce their own addresses, so this process translates them, like NAT."""
        connect = links._new_connection

        def translated(endpoint, address):
            port = (endpoint.options | address)["port"]
            return connect(endpoint, address | {"port": self._ports[port]})

        links._new_connection = translated


@contextlib.contextmanager
def proxies(nodes):
    by_port = {node.port: _Proxy(node.port) for node in nodes}

    def serve(parent):
        signal.signal(signal.SIGUSR1, lambda *_: [proxy.drop_next_reply() for proxy in by_port.values()])
        threading.excepthook = lambda failure: None  # Cut sockets are the point.
        for proxy in by_port.values():
            proxy.__enter__()
        while os.getppid() == parent:
            time.sleep(0.5)

    with child(serve, os.getpid()) as process:
        yield Network(
            {port: proxy._listener.getsockname()[1] for port, proxy in by_port.items()}, process.pid
        )
