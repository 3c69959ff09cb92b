"""Members that somebody else has made, as kind does. A test that needs their insides is skipped."""

import base64

import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from e2e.harness import Kubectl, unique
from sync.kube.kubeconfig import read_kubeconfig
from testbed.api import Api
from testbed.ports import LOOPBACK
from testbed.waiting import wait_for

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


class ExistingCluster:
    def __init__(self, name, kubeconfig, directory):
        connection = uvloop.run(read_kubeconfig(kubeconfig))
        if (url := URL(connection.server)).host != LOOPBACK:
            pytest.exit(f"{kubeconfig}: the fault proxy needs a server on {LOOPBACK}")
        kubectl = Kubectl(kubeconfig)
        kubectl("-n", "kube-system", "create", "serviceaccount", "tests")
        rights = ("--clusterrole=cluster-admin", "--serviceaccount=kube-system:tests")
        kubectl("create", "clusterrolebinding", "tests", *rights)
        token = kubectl("-n", "kube-system", "create", "token", "tests", "--duration=4h").strip()
        self.name, self.port, self.directory = name, url.port, directory
        self.api = Api(connection.server, connection.ca, token)
        self.kubeconfig = self.api.write_kubeconfig(directory / "kubeconfig", name)

    def __getattr__(self, inside):
        if inside in ("authority", "controllers", "hub_writes"):
            pytest.skip(f"an existing cluster does not show its {inside}")
        raise AttributeError(inside)

    def certify(self, user):
        key, pem, name = (
            ec.generate_private_key(ec.SECP256R1()),
            serialization.Encoding.PEM,
            unique(),
        )
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, user)])
        request = x509.CertificateSigningRequestBuilder(subject).sign(key, hashes.SHA256())
        spec = {
            "request": base64.b64encode(request.public_bytes(pem)).decode(),
            "signerName": "kubernetes.io/kube-apiserver-client",
            "usages": ["client auth"],
        }
        self.api.create(REQUESTS, {"metadata": {"name": name}, "spec": spec})
        Kubectl(self.kubeconfig)("certificate", "approve", name)
        signed = wait_for(
            "the signer", lambda: self.api.get(f"{REQUESTS}/{name}")["status"].get("certificate")
        )
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return base64.b64decode(signed) + key.private_bytes(pem, *plain)
