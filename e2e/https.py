"""A small HTTPS server on loopback, with a CA of its own."""

import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson

from federation.pki import KeyPair


class Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, document, status=200, **headers):
        body = orjson.dumps(document)
        self.send_response(status)
        usual = {"Content-Length": len(body), "Content-Type": "application/json"}
        for header in (usual | headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def served(handler, directory):
    """Its URL, and the file of its CA."""
    authority, ca = KeyPair.authority("test-ca"), directory / "server-ca.crt"
    ca.write_bytes(authority.certificate_pem)
    (directory / "server.pem").write_bytes(authority.issue("server", ["127.0.0.1"]).pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(directory / "server.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", ca
        finally:
            server.shutdown()
