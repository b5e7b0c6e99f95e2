"""A TCP proxy in front of a private Redis, for losing replies."""

import contextlib
import socket
import threading


class LossyProxy:
    """After `drop_next_reply()`, Redis runs one more request, but its connection is cut before the reply."""

    def __init__(self, port):
        self._upstream = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._dropping = threading.Event()
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def drop_next_reply(self):
        self._dropping.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._upstream)
                threading.Thread(target=self._pump, args=(client, server, False), daemon=True).start()
                threading.Thread(target=self._pump, args=(server, client, True), daemon=True).start()

    def _pump(self, source, target, carries_replies):
        with source, contextlib.suppress(OSError):
            try:
                while data := source.recv(65536):
                    if carries_replies and self._dropping.is_set():
                        self._dropping.clear()
                        break
                    target.sendall(data)
            finally:
                target.shutdown(socket.SHUT_RDWR)
