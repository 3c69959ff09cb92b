"""Running a kubeconfig's credential plugin on the user's machine, as kubectl would."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import orjson

from federation.errors import TenantryError
from federation.model.base import Document


def credentials_from(plugin: Document, cluster: Document) -> Document:
    """The plugin's answer, as the fields of a kubeconfig's user."""
    command = plugin["command"]
    interactive = sys.stdin.isatty() and plugin.get("interactiveMode") != "Never"
    spec: Document = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    env = {variable["name"]: variable["value"] for variable in plugin.get("env") or ()}
    try:
        # It keeps the terminal, on which it may ask the user to log in.
        done = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env=os.environ | env | {"KUBERNETES_EXEC_INFO": orjson.dumps(request).decode()},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
    except FileNotFoundError:
        hint = plugin.get("installHint", "")
        raise TenantryError(f"the credential plugin {command} is not installed. {hint}") from None
    if done.returncode != 0:
        raise TenantryError(f"the credential plugin {command} exited with {done.returncode}")

    status = orjson.loads(done.stdout)["status"]
    user = {"token": status["token"]} if status.get("token") else {}
    if status.get("clientCertificateData"):
        user["client-certificate-data"] = _encoded(status["clientCertificateData"].encode())
        user["client-key-data"] = _encoded(status["clientKeyData"].encode())
    return user


def _cluster_info(cluster: Document) -> Document:
    info = {key: value for key, value in cluster.items() if key != "extensions"}
    if file := info.pop("certificate-authority", None):
        info["certificate-authority-data"] = _encoded(Path(file).read_bytes())
    for extension in cluster.get("extensions") or ():
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
