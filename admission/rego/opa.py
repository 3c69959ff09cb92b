"""Runs an OPA server as a child process, and asks it for the verdicts of Rego policies.

A member's Rego webhook, its audit of existing objects and `tenantry policy test` each have their
own. `Opa` holds the authoritative copy of the inventory, the objects that Rego finds in
`data.inventory`. Before each query it starts OPA if need be, loads the policy's modules, and sends
the inventory's unsent changes. So OPA never answers from partial data, and after a crash it is
simply started and loaded again.
"""

import asyncio
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import orjson
import structlog
from tenacity import retry, retry_if_exception_type, stop_after_attempt
from yarl import URL

from admission.kinds.plan import Rego
from admission.rego.modules import Modules
from federation.errors import TenantryError, shortened
from federation.model.base import Document
from federation.runtime.process import Process
from federation.runtime.programs import locate
from federation.runtime.waiting import wait_until

InventoryPath = tuple[str, ...]
"""A folder of the inventory: the path to the objects of one kind in one namespace."""

_START_TIMEOUT = 30
_MAX_SINGLE_WRITES = 8
"""If more objects of a folder have changed, the whole folder is sent in one request."""
_SHARED_KINDS = '["IngressClass", "PriorityClass", "RuntimeClass", "StorageClass"]'
"""Cluster-scoped kinds that belong to no tenant, so that a `confined` query may see them."""
_VERDICTS = """
package {key}.verdicts

unconfined := [messages |
    review := input.reviews[_]
    asked := {{"review": review, "parameters": input.parameters}}
    found := data.{key}.main.violation with input as asked
    messages := [violation.msg | violation := found[_]]
]

# The same, from an inventory of only the request's own namespace and the cluster's classes.
confined := [messages |
    review := input.reviews[_]
    own := object.get(review, "namespace", "")
    namespaced := {{own: objects | objects := data.inventory.namespace[own]}}
    itself := {{own: namespace | namespace := data.inventory.cluster.v1.Namespace[own]}}
    classes := {{version: kinds |
        served := data.inventory.cluster[version]
        kinds := object.filter(served, {shared})
    }}
    cluster := object.union(classes, {{"v1": {{"Namespace": itself}}}})
    visible := {{"namespace": namespaced, "cluster": cluster}}
    asked := {{"review": review, "parameters": input.parameters}}
    found := data.{key}.main.violation with input as asked with data.inventory as visible
    messages := [violation.msg | violation := found[_]]
]
"""
"""Rego that wraps a policy, and gives the messages for each of a batch of reviews. `key` is the
package under which that policy's modules are loaded."""

log = structlog.get_logger()


class RegoError(TenantryError):
    """OPA gave no verdict."""


class _Crashed(RegoError):
    """OPA has exited or does not answer. The next query starts it again."""


class Opa:
    """OPA listens on a socket in a private directory, so nobody else can give it rules."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="tenantry-opa-")
        self._directory = Path(self._scratch.name)
        self._process: Process | None = None
        self._loaded: dict[str, list[str]] = {}
        self._inventory: dict[InventoryPath, dict[str, bytes]] = {}
        self._unsent: dict[InventoryPath, set[str]] = {}
        self._lock = asyncio.Lock()
        connector = aiohttp.UnixConnector(str(self._directory / "socket"))
        self._session = aiohttp.ClientSession(
            "http://opa", connector=connector, timeout=aiohttp.ClientTimeout()
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        if self._process:
            self._process.kill()
        self._scratch.cleanup()

    def remember(self, document: Document, *, exists: bool = True) -> None:
        """Put an object into data.inventory, or take it out, before the next verdict."""
        metadata = document["metadata"]
        place = ("namespace", metadata["namespace"]) if metadata.get("namespace") else ("cluster",)
        folder, name = (*place, document["apiVersion"], document["kind"]), metadata["name"]
        if exists:
            self._inventory.setdefault(folder, {})[name] = orjson.dumps(document)
        else:
            self._inventory.get(folder, {}).pop(name, None)
        self._unsent.setdefault(folder, set()).add(name)

    async def prepare(self, modules: Modules) -> None:
        """Make OPA ready for these modules. The work goes on even if the caller is cancelled."""
        is_loaded = self._is_running() and modules.key in self._loaded
        if not is_loaded or self._unsent or self._lock.locked():
            await asyncio.shield(self._prepare(modules))

    async def keep_only(self, wanted: Iterable[Modules]) -> None:
        async with self._lock:
            for key in self._loaded.keys() - {modules.key for modules in wanted}:
                for name in reversed(self._loaded.pop(key)) if self._is_running() else ():
                    await self._send("DELETE", f"/v1/policies/{name}")

    async def verdicts(
        self, rego: Rego, reviews: Sequence[Document], seconds: float, *, confined: bool = False
    ) -> list[list[str]]:
        """The messages for each review. OPA stops working on a query that times out.

        With `confined`, the rule sees no object that could be another tenant's.
        """
        rule = "confined" if confined else "unconfined"
        query = orjson.dumps({"input": {"reviews": reviews, "parameters": rego.parameters}})
        answer = await self._query(rego.modules, rule, query, seconds)
        if len(answer.get("result", ())) != len(reviews):
            raise RegoError("its rule named violation is not a set")
        return [sorted(map(str, messages)) for messages in answer["result"]]

    @retry(retry=retry_if_exception_type(_Crashed), stop=stop_after_attempt(2), reraise=True)
    async def _query(self, modules: Modules, rule: str, query: bytes, seconds: float) -> Any:
        await self.prepare(modules)
        try:
            async with asyncio.timeout(seconds):
                return await self._send("POST", f"/v1/data/{modules.key}/verdicts/{rule}", query)
        except TimeoutError:
            raise RegoError(f"it ran for more than {seconds:g} s, and was cut off") from None

    def _is_running(self) -> bool:
        return self._process is not None and self._process.exit_code is None

    async def _prepare(self, modules: Modules) -> None:
        async with self._lock:
            if not self._is_running():
                await self._start()
            if modules.key not in self._loaded:
                await self._load(modules)
            while self._unsent:
                await self._send_inventory(*self._unsent.popitem())

    async def _start(self) -> None:
        if self._process:
            log.warning("OPA has exited, and is started again", status=self._process.exit_code)
        socket = self._directory / "socket"
        socket.unlink(missing_ok=True)
        flags = ["--server", "--v0-compatible", "--skip-version-check", "--log-level=error"]
        program = await asyncio.to_thread(locate, "opa")
        command = [str(program), "run", *flags, f"--addr=unix://{socket}"]
        self._process = Process(command, self._directory / "opa.log", env={})
        self._loaded = {}
        self._unsent = {folder: set(objects) for folder, objects in self._inventory.items()}
        await wait_until(
            lambda: socket.exists() or not self._is_running(), timeout=_START_TIMEOUT, interval=0.02
        )
        self._process.require_alive()
        if not socket.exists():
            self._process.kill()
            raise RegoError(f"OPA has not started after {_START_TIMEOUT} s")

    async def _load(self, modules: Modules) -> None:
        """OPA accepts a module only after those that it imports, so a library is tried again."""
        verdicts = _VERDICTS.format(key=modules.key, shared=_SHARED_KINDS)
        sources = modules.files() | {f"{modules.key}/verdicts.rego": verdicts}
        main, *libraries, last = sources
        order, loaded, failures = [*libraries, main, last], [], 0
        while order:
            name = order.pop(0)
            try:
                await self._send("PUT", f"/v1/policies/{name}", sources[name].encode())
            except RegoError:
                if name not in libraries or (failures := failures + 1) > len(libraries) ** 2:
                    raise
                order.insert(len(order) - 2, name)
            else:
                loaded.append(name)
        self._loaded[modules.key] = loaded

    async def _send_inventory(self, folder: InventoryPath, names: set[str]) -> None:
        path = "/".join(["/v1/data/inventory", *(quote(segment, safe="") for segment in folder)])
        objects = self._inventory.get(folder, {})
        if not objects:
            self._inventory.pop(folder, None)
            await self._send("DELETE", path)
        elif len(names) > _MAX_SINGLE_WRITES:
            whole = {name: orjson.Fragment(encoded) for name, encoded in objects.items()}
            await self._send("PUT", path, orjson.dumps(whole))
        else:
            for name in names:
                verb = "PUT" if name in objects else "DELETE"
                await self._send(verb, f"{path}/{quote(name, safe='')}", objects.get(name))

    async def _send(self, method: str, path: str, body: bytes | None = None) -> Any:
        process, url = self._process, URL(path, encoded=True)
        try:
            async with self._session.request(method, url, data=body) as response:
                answer = orjson.loads(await response.read() or b"{}")
        except aiohttp.ClientError as error:
            if process:
                process.kill()  # It is no longer known which writes it has taken.
            raise _Crashed(f"OPA does not answer: {error}") from error
        if response.status >= 400 and not (method == "DELETE" and response.status == 404):
            raise RegoError(shortened((answer.get("errors") or [answer])[0]["message"], 300))
        return answer
