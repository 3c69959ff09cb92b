"""Tokens that a member of the test bed could have signed."""

import base64
import time

import orjson
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils


def aged(member, token, seconds_left):
    """The same token as the member would have signed it a day ago."""

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    header, claims, _ = token.split(".")
    now = int(time.time())
    dates = {"iat": now - 86400, "nbf": now - 86400, "exp": now + seconds_left}
    claims = orjson.loads(base64.urlsafe_b64decode(claims + "==")) | dates
    signed = f"{header}.{encoded(orjson.dumps(claims))}"
    key = serialization.load_pem_private_key((member.directory / "accounts.key").read_bytes(), None)
    numbers = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
    return f"{signed}.{encoded(b''.join(number.to_bytes(32) for number in numbers))}"
