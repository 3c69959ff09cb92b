"""An OpenID Connect issuer on loopback, with real keys and TLS."""

import secrets
import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl

from joserfc import jwt
from joserfc.jwk import RSAKey
from yarl import URL

from e2e import https


class Issuer:
    def __init__(self, directory):
        self.codes = {}
        self.keys = [RSAKey.generate_key(2048, {"kid": "first"})]
        self._server = https.served(self._handler(), directory)

    def __enter__(self):
        self.url, self.ca = self._server.__enter__()
        return self

    def __exit__(self, *failure):
        self._server.__exit__(*failure)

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

        class Handler(https.Handler):
            def do_POST(self):
                form = dict(parse_qsl(self.body().decode()))
                proof = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest())
                asked = issuer.codes.pop(form["code"])
                assert proof.rstrip(b"=").decode() == asked["code_challenge"]
                assert (form["client_id"], form["redirect_uri"]) == ("hub", asked["redirect_uri"])
                self.answer({"id_token": issuer.token()})

            def do_GET(self):
                url = URL(self.path)
                if url.path == "/authorize":
                    issuer.codes[code := secrets.token_hex()] = url.query
                    back = URL(url.query["redirect_uri"]) % {
                        "code": code,
                        "state": url.query["state"],
                    }
                    self.answer({}, 302, Location=str(back))
                    return
                documents = {
                    "/.well-known/openid-configuration": {
                        "issuer": issuer.url,
                        "jwks_uri": f"{issuer.url}/keys",
                        "authorization_endpoint": f"{issuer.url}/authorize",
                        "token_endpoint": f"{issuer.url}/token",
                    },
                    "/keys": {"keys": [key.as_dict(private=False) for key in issuer.keys]},
                }
                self.answer(documents[self.path])

        return Handler
