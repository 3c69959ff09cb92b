"""An OpenID Connect issuer on loopback, with real keys and TLS."""

import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
from joserfc import jwt
from joserfc.jwk import RSAKey

from federation.pki import KeyPair


class Issuer:
    def __init__(self, directory):
        authority = KeyPair.authority("issuer-ca")
        self.ca = directory / "issuer-ca.crt"
        self.ca.write_bytes(authority.certificate_pem)
        (directory / "issuer.pem").write_bytes(authority.issue("issuer", ["127.0.0.1"]).pem)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(directory / "issuer.pem")

        self.keys = [RSAKey.generate_key(2048, {"kid": "first"})]
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def claims(self, **changes):
        usual = {
            "iss": self.url,
            "aud": "hub",
            "email": "a@example.com",
            "exp": int(time.time()) + 600,
        }
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def token(self, key=None, **changes):
        key = key or self.keys[0]
        header = {"alg": "RS256" if key.key_type == "RSA" else "ES256", "kid": key.kid}
        return jwt.encode(header, self.claims(**changes), key)

    def _handler(self):
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                documents = {
                    "/.well-known/openid-configuration": {
                        "issuer": issuer.url,
                        "jwks_uri": f"{issuer.url}/keys",
                    },
                    "/keys": {"keys": [key.as_dict(private=False) for key in issuer.keys]},
                }
                body = orjson.dumps(documents[self.path])
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        return Handler
