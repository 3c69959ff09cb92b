"""A certificate authority that is stored in a Secret in a member, so that it survives restarts."""

import base64

from federation.model.names import HUB_NAMESPACE
from federation.pki import KeyPair
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.objects import MANAGED_BY, SECRET


async def stored_authority(client: Client, name: str) -> KeyPair:
    """Read the CA from the Secret of this name. The first caller creates it."""
    path = SECRET.path(name, HUB_NAMESPACE)
    fresh = SECRET.new(
        {"name": name, "labels": MANAGED_BY},
        stringData={"ca.pem": KeyPair.authority(name).pem.decode()},
    )
    try:
        stored = await client.find(path) or await client.create(
            SECRET.path("", HUB_NAMESPACE), fresh
        )
    except StatusError as error:
        if error.code != 409:
            raise
        stored = await client.get(path)
    return KeyPair.from_pem(base64.b64decode(stored["data"]["ca.pem"]))
