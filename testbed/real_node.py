"""A real kubelet and containerd. Run as a program, this runs one node until it is told to stop.

They live in private namespaces, and in cgroups nested under our own, so that our limits still bind
them. All that the host sees is one end of a veth pair, and the routes that lead through it.
"""

import hashlib
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import orjson
from yarl import URL

from federation.errors import TenantryError
from federation.runtime.programs import locate
from sync.kube.kubeconfig import write_kubeconfig
from testbed import cgroups
from testbed.api import Api
from testbed.proxy import FaultProxy

NAME = "node-1"
IMAGE = "registry.invalid/busybox:1"
"""The one image that the node has. It is also the pause image."""
PACKAGES = "containerd runc containernetworking-plugins busybox-static iproute2 iptables nftables"

_CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids")
_CNI = Path("/usr/lib/cni")


def obstacle() -> str | None:
    """Why this machine cannot run a real node, or None if it can."""
    if os.geteuid() != 0:
        return "real nodes need root"
    programs = ("containerd", "ctr", "runc", "busybox", "ip", "iptables", "nft", "unshare")
    if not all(map(shutil.which, programs)) or not (_CNI / "bridge").exists():
        return f"real nodes need Debian's {PACKAGES}"
    if not cgroups.are_writable(_CONTROLLERS):
        return "real nodes need cgroup v1, with a hierarchy for each controller"
    return None


def data_directory(directory: Path) -> Path:
    """What the node has as /var/lib/data, for hostPath volumes."""
    return directory / "node" / "data"


def _ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


def _link(pid: int) -> int:
    """Connect the node by a veth pair. Returns the N of the free range 10.200.N.0 that it got."""
    for number in range(1, 255):
        ours, ranges = f"tenantry{number}", (f"10.200.{number}.0/24", f"10.201.{number}.0/24")
        routes = [
            line
            for cidr in ranges
            for side in ("match", "root")
            for line in _ip("route", "show", side, cidr).splitlines()
        ]
        if any(not line.startswith("default") for line in routes):
            continue
        try:
            _ip("link", "add", ours, "type", "veth", "peer", "name", "eth0", "netns", str(pid))
        except subprocess.CalledProcessError:
            if ours in dict(socket.if_nameindex()).values():  # Another node has just taken it.
                continue
            raise
        _ip("addr", "add", f"10.200.{number}.1/30", "dev", ours)
        _ip("link", "set", ours, "up")
        _ip("route", "add", ranges[1], "via", f"10.200.{number}.2")
        return number
    raise TenantryError("no range in 10.200.0.0/15 is free for a node")


def _write_image(path: Path) -> None:
    busybox = Path(str(shutil.which("busybox")))
    applets = subprocess.run([busybox, "--list"], check=True, capture_output=True, text=True).stdout
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        archive.add(busybox, "bin/busybox")
        for applet in set(applets.split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Cmd": ["/bin/sleep", "9999999"], "Env": ["PATH=/bin"]},
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    contents = {
        "layer.tar": layer.getvalue(),
        "config.json": orjson.dumps(config),
        "manifest.json": orjson.dumps(manifest),
    }
    with tarfile.open(path, "w") as archive:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def _run_node(directory: Path, kubeconfig: Path) -> None:
    home, api = directory / "node", Api.from_kubeconfig(kubeconfig)
    data_directory(directory).mkdir(parents=True)
    _write_image(home / "image.tar")
    script = str(files("testbed") / "real_node.sh")
    settings = {
        "PATH": os.environ["PATH"],
        "KUBELET": str(locate("kubelet")),
        "CNI": str(_CNI),
        "IMAGE": IMAGE,
        "NAME": NAME,
        "CONTROLLERS": " ".join(_CONTROLLERS),
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        groups = stack.enter_context(cgroups.nested(_CONTROLLERS))
        # It joins its cgroups first, so that they are the root of its cgroup namespace.
        launch = """
            for group; do echo $$ > "$group/cgroup.procs"; done
            exec setpriv --pdeathsig KILL unshare -mnpfCui --mount-proc --kill-child bash "$0"
        """
        node = subprocess.Popen(
            ["sh", "-ec", launch, script, *groups],
            cwd=home,
            env=settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.callback(node.wait)
        stack.callback(node.kill)
        if not (node.stdin and node.stdout and node.stdout.readline()):
            raise TenantryError("the node's namespaces could not be made")

        number = _link(node.pid)
        relay = stack.enter_context(FaultProxy(URL(api.server).port or 443, f"10.200.{number}.1"))
        inside = replace(
            api.connection,
            server=f"https://10.200.{number}.1:{relay.port}",
            server_name="localhost",
        )
        write_kubeconfig(home / "kubeconfig", NAME, inside, api.token)
        print(number, file=node.stdin, flush=True)
        raise TenantryError(f"the node ended with status {node.wait()}; see the logs in {home}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _run_node(*map(Path, sys.argv[1:]))
