"""A certificate authority that is stored in a Secret in a member, so that it survives restarts.

One such CA signs the node agents' certificates, and another that of the admission webhook.
"""

import base64

from federation.model.names import HUB_NAMESPACE
from federation.pki import KeyPair
from sync.kube.client import Client
from sync.kube.errors import ignoring_status
from sync.kube.objects import MANAGED_BY, SECRET


async def stored_authority(client: Client, name: str) -> KeyPair:
    """Read the CA from the Secret of this name. The first caller creates it."""
    path, collection = SECRET.path(name, HUB_NAMESPACE), SECRET.path(namespace=HUB_NAMESPACE)
    content = {"ca.pem": KeyPair.authority(name).pem.decode()}
    fresh = SECRET.new({"name": name, "labels": MANAGED_BY}, stringData=content)
    stored = await client.find(path)
    with ignoring_status(409):  # Another process has just created it.
        stored = stored or await client.create(collection, fresh)
    stored = stored or await client.get(path)
    return KeyPair.from_pem(base64.b64decode(stored["data"]["ca.pem"]))
