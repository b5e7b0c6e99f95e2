"""A proxy on loopback that holds back each reply, as a network would.

Its arguments are a listening socket's descriptor, the port to pass connections on to, and the seconds.
"""

import collections
import select
import socket
import sys
import time


def serve(listener, port, delay):
    others, servers, held = {}, set(), collections.deque()
    while True:
        # Unlike epoll and asyncio, `select` can wait for less than a millisecond.
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        for ready in select.select([listener, *others], [], [], wait)[0]:
            if ready is listener:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                others |= {client: server, server: client}
                servers.add(server)
            elif ready not in others:
                continue
            elif not (data := ready.recv(65536)):
                for each in (ready, others[ready]):
                    del others[each]
                    servers.discard(each)
                    each.close()
            elif ready in servers:
                held.append((time.monotonic() + delay, others[ready], data))
            else:
                others[ready].sendall(data)
        while held and held[0][0] <= time.monotonic():
            _, client, data = held.popleft()
            if client in others:
                client.sendall(data)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), float(sys.argv[3]))
