"""Resolves a request to the hub's API into a Kubernetes verb and the object that it is about."""

from collections.abc import Iterable
from dataclasses import replace

from aiohttp import web

from federation.api import wire
from federation.api.discovery import root_path, verbs
from federation.api.intake import Target
from federation.errors import MethodNotAllowed, NotFound, quoted
from federation.model.resource import Resource

_COLLECTION_VERBS = {"GET": "list", "POST": "create"}
_OBJECT_VERBS = {"GET": "get", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


class Routes:
    def __init__(self, models: Iterable[type[Resource]]) -> None:
        served = ((kind, model) for model in models for kind in model.kind.in_each_version)
        self._models = {(root_path(kind.api_version), kind.plural): model for kind, model in served}

    def resolve(self, request: web.Request) -> tuple[str, Target]:
        target = self._target(request.path)
        if target is None:
            raise NotFound(f"the server has nothing at {quoted(request.path, limit=200)}")
        verb = (_OBJECT_VERBS if target.name else _COLLECTION_VERBS).get(request.method)
        if verb == "list" and wire.flag(request, "watch"):
            verb = "watch"
        allowed = verbs(target.model, target.subresource)
        if verb is None or verb not in allowed:
            why = "are written by the hub alone" if target.kind.read_only else "do not take it here"
            raise MethodNotAllowed(f"{request.method} is not allowed: {target.kind.plural} {why}")
        if verb == "create" and target.kind.namespaced and not target.namespace:
            raise MethodNotAllowed(f"{target.kind.plural} can be created only in a namespace")
        return verb, target

    def _target(self, path: str) -> Target | None:
        steps = path.strip("/").split("/")
        root_length = 2 if steps[0] == "api" else 3
        root, steps = "/" + "/".join(steps[:root_length]), steps[root_length:]
        namespace = ""
        if len(steps) > 2 and steps[0] == "namespaces":
            namespace, steps = steps[1], steps[2:]
        if not 1 <= len(steps) <= 3 or (model := self._models.get((root, steps[0]))) is None:
            return None
        target = Target(model, namespace, *steps[1:])
        if (version := root.rpartition("/")[2]) != model.kind.version:
            target = replace(target, version=version)
        misplaced = (target.name and not namespace) if model.kind.namespaced else namespace
        return None if misplaced or not verbs(model, target.subresource) else target
