"""Reading a user's kubeconfig, and writing one.

The CLI and the agents read one to get a `Connection`. The hub reaches a member cluster with the
address and token in its Cluster object instead.
"""

import asyncio
import base64
import os
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import yaml
from yarl import URL

from federation.errors import TenantryError, shortened
from federation.runtime.files import write_private
from sync.kube.client import Connection, bearer
from sync.kube.exec_plugin import credentials_from


def write_kubeconfig(path: Path, name: str, server: Connection, token: str) -> None:
    write_private(path, kubeconfig_text(name, server, token).encode())


def kubeconfig_text(name: str, server: Connection, token: str) -> str:
    settings = {
        "server": server.server,
        "certificate-authority-data": server.ca and base64.b64encode(server.ca.encode()).decode(),
        "tls-server-name": server.server_name,
        "insecure-skip-tls-verify": server.insecure,
    }
    cluster = {key: value for key, value in settings.items() if value}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    return yaml.safe_dump(config, sort_keys=False)


async def read_kubeconfig(path: Path | None, context: str | None = None) -> Connection:
    """Find a server as kubectl does: in the given file, else in KUBECONFIG, else in ~/.kube."""
    paths = str(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        return await _load(paths, context)
    except TenantryError:
        raise
    except Exception as error:
        # The loader answers a malformed file with whichever exception it happens to run into.
        problem = error.problem if isinstance(error, yaml.MarkedYAMLError) else error
        cause = shortened(" ".join(str(problem).split()) or type(error).__name__, 300)
        raise TenantryError(f"cannot use the kubeconfig {paths}: {cause}") from error


async def _load(paths: str, context: str | None) -> Connection:
    config = _merged(paths)
    context = context or config["current-context"]
    contexts = {entry["name"]: entry["context"] for entry in config["contexts"]}
    if context not in contexts:
        wanted = f'no context "{context}"' if context else "no current context"
        raise TenantryError(f"{paths} has {wanted}; it has: {', '.join(contexts) or 'none'}")
    users = {entry["name"]: entry["user"] for entry in config["users"]}
    user = users.get(contexts[context].get("user")) or {}
    clusters = {entry["name"]: entry["cluster"] for entry in config["clusters"]}
    cluster = clusters.get(contexts[context].get("cluster")) or {}
    if plugin := user.pop("exec", None):
        # Not left to the library, which hides the plugin's prompts and withholds the cluster.
        user |= credentials_from(plugin, cluster)
    if plain := _token_connection(cluster, user):
        return plain

    # Imported here: it takes most of a second and 40 MB.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    loaded = Configuration()
    await KubeConfigLoader(config, active_context=context).load_and_set(loaded)
    headers = [("Authorization", value.strip()) for value in loaded.api_key.values()]
    headers += [("Impersonate-User", user["as"])] if user.get("as") else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    host, certificate, key = str(loaded.host), loaded.cert_file, loaded.key_file
    server = host if "://" in host else f"https://{host}"
    ca_file = loaded.ssl_ca_cert
    return Connection(
        server=server,
        ca=await asyncio.to_thread(Path(ca_file).read_text) if ca_file else None,
        insecure=not loaded.verify_ssl,
        server_name=loaded.tls_server_name or None,
        proxy=loaded.proxy or _proxy_from_environment(server),
        headers=tuple(headers),
        client_certificate=(certificate, key or certificate) if certificate else None,
    )


def _token_connection(cluster: dict[str, Any], user: dict[str, Any]) -> Connection | None:
    """The connection for a kubeconfig with only a CA and a token, which needs no slow import."""
    if [*user] != ["token"] or cluster.keys() != {"server", "certificate-authority-data"}:
        return None
    if not (server := cluster["server"]).startswith("https://"):
        return None
    return Connection(
        server=server,
        ca=base64.b64decode(cluster["certificate-authority-data"]).decode(),
        proxy=_proxy_from_environment(server),
        headers=bearer(user["token"].strip()),
    )


def _merged(paths: str) -> dict[str, Any]:
    """Merge files by kubectl's rule, which the library lacks: the first to name a thing wins."""
    files = [Path(file).expanduser() for file in paths.split(os.pathsep) if file]
    if not any(file.exists() for file in files):
        raise TenantryError(f"there is no kubeconfig at {paths}")
    named: dict[str, dict[str, Any]] = {"clusters": {}, "users": {}, "contexts": {}}
    current = None
    for file in filter(Path.exists, files):
        config = yaml.safe_load(file.read_bytes()) or {}
        if not isinstance(config, dict):
            raise TenantryError(f"{file} is not a kubeconfig")
        current = current or config.get("current-context")
        for section, entries in named.items():
            for entry in config.get(section) or ():
                _anchor_paths(entry.get(section.removesuffix("s")) or {}, file.absolute().parent)
                entries.setdefault(entry["name"], entry)
    sections = {section: [*entries.values()] for section, entries in named.items()}
    return {"current-context": current} | sections


def _anchor_paths(settings: dict[str, Any], directory: Path) -> None:
    """Paths in a kubeconfig are relative to that file."""
    for key in ("certificate-authority", "client-certificate", "client-key", "tokenFile"):
        if settings.get(key):
            settings[key] = str(directory / settings[key])
    plugin = settings.get("exec") or {}
    if os.sep in plugin.get("command", ""):
        plugin["command"] = str(directory / plugin["command"])


def _proxy_from_environment(server: str) -> str | None:
    url = URL(server)
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or proxy_bypass(host):
        return None
    return getproxies().get(url.scheme)
