"""An HTTP and SOCKS5 proxy that demands a login, and leads to one port on loopback."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def login_proxy(target_port, user, password):
    """Yields its port, and a list that grows with each tunnel."""
    tunnels = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            opening = self.request.recv(4096)
            negotiate = _socks5 if opening.startswith(b"\x05") else _connect
            if negotiate(self.request, opening, user, password):
                tunnels.append(self.client_address)
                with socket.create_connection(("127.0.0.1", target_port)) as far:
                    _relay(self.request, far)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1], tunnels
        server.shutdown()


def _connect(client, opening, user, password):
    known = base64.b64encode(b"%s:%s" % (user, password)) in opening
    client.sendall(b"HTTP/1.1 %d\r\n\r\n" % (200 if known else 407))
    return known


def _socks5(client, _opening, user, password):
    client.sendall(b"\x05\x02")
    if client.recv(512) != b"\x01%c%s%c%s" % (len(user), user, len(password), password):
        return False
    client.sendall(b"\x01\x00")
    client.recv(512)
    client.sendall(b"\x05\x00\x00\x01" + bytes(6))
    return True


def _relay(near, far):
    with suppress(ConnectionError):
        while True:
            for source in select.select([near, far], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (far if source is near else near).sendall(data)
