"""The hub's HTTP handlers for create, update, patch and delete.

They read the body and the query options, and pass them to the registry, which validates and stores
the change. Unlike in Kubernetes, one POST may create several objects, all or none.
"""

from typing import Any

from aiohttp import web

from federation.api import wire
from federation.api.intake import Target, matched_to_url
from federation.api.patches import json_patched
from federation.api.registry import Registry, Writer
from federation.api.throttle import Throttle
from federation.errors import BadRequest, TooLarge, UnsupportedMediaType, quoted
from federation.model.paths import merge_patched
from federation.store.store import MAX_WRITES

PATCH_TYPES = (wire.MERGE_PATCH, wire.JSON_PATCH, wire.APPLY_PATCH)

_MAX_MANAGER_LENGTH = 128
_MAX_DOCUMENTS = MAX_WRITES // 3
"""A transaction needs three writes for each object: itself, its audit record and its Revision."""


class Mutations:
    def __init__(self, registry: Registry, throttle: Throttle) -> None:
        self._throttle = throttle
        self._registry = registry

    async def create(self, request: web.Request, target: Target) -> web.StreamResponse:
        bodies = await wire.documents(request)
        if not bodies:
            raise BadRequest(f"the body is empty; send a {target.kind.name}")
        if len(bodies) > _MAX_DOCUMENTS:
            raise TooLarge(f"one request may create at most {_MAX_DOCUMENTS} objects")
        # The request was counted as one write before its body was read.
        self._throttle.admit_writes(request[wire.IDENTITY], len(bodies) - 1)
        created = await self._registry.create(target, bodies, _writer(request))
        listed = {"apiVersion": "v1", "kind": "List", "metadata": {}, "items": created}
        return wire.respond(request, created[0] if len(created) == 1 else listed, status=201)

    async def update(self, request: web.Request, target: Target) -> web.StreamResponse:
        body, writer = matched_to_url(target, await wire.document(request)), _writer(request)
        result = await self._registry.update(target, lambda _: body, writer, "update")
        return wire.respond(request, result)

    async def patch(self, request: web.Request, target: Target) -> web.StreamResponse:
        if request.content_type not in PATCH_TYPES:
            raise UnsupportedMediaType(
                f"cannot patch with {quoted(request.content_type)}; use {', '.join(PATCH_TYPES)} "
                "(kubectl patch --type merge)"
            )
        body, writer = await wire.document(request), _writer(request)
        force = wire.flag(request, "force")
        if request.content_type == wire.APPLY_PATCH:
            if not request.query.get("fieldManager"):
                raise BadRequest("fieldManager: is required for server-side apply")
            result, created = await self._registry.apply(target, body, writer, force=bool(force))
            return wire.respond(request, result, status=201 if created else 200)
        if force:
            raise BadRequest("force: only server-side apply takes this")
        patch = merge_patched if request.content_type == wire.MERGE_PATCH else json_patched
        result = await self._registry.update(target, lambda old: patch(old, body), writer, "patch")
        return wire.respond(request, result)

    async def delete(self, request: web.Request, target: Target) -> web.StreamResponse:
        options: Any = next(iter(await wire.documents(request)), {})
        if not isinstance(options, dict):
            raise BadRequest("the body of a delete must be a DeleteOptions object")
        policy = options.get("propagationPolicy") or request.query.get("propagationPolicy")
        orphan = options.get("orphanDependents") or wire.flag(request, "orphanDependents")
        if orphan or policy not in (None, "Background", "Foreground"):
            raise BadRequest(
                "propagationPolicy: only Background and Foreground are supported; "
                "what is left behind is decided by the object's own spec"
            )
        writer = _writer(request, dry_run_in_body=options.get("dryRun"))
        result = await self._registry.delete(target, options.get("preconditions"), writer)
        return wire.respond(request, result)


def _writer(request: web.Request, dry_run_in_body: Any = None) -> Writer:
    if dry_run_in_body not in (None, [], ["All"]):
        raise BadRequest('dryRun: must be ["All"]')
    dry_run = bool(wire.choice(request, "dryRun", ("All",)) or dry_run_in_body)
    # Every level refuses unknown fields: dropping a mistyped one could silently lift a limit.
    wire.choice(request, "fieldValidation", ("Strict", "Warn", "Ignore"))

    manager = request.query.get("fieldManager", "")
    if len(manager) > _MAX_MANAGER_LENGTH or not manager.isprintable():
        limit = f"{_MAX_MANAGER_LENGTH} printable characters"
        raise BadRequest(f"fieldManager: must be at most {limit}")
    agent = request.headers.get("User-Agent", "").partition("/")[0][:_MAX_MANAGER_LENGTH]
    manager = manager or (agent if agent.isprintable() else "") or "unknown"
    return Writer(request[wire.IDENTITY], manager, dry_run)
