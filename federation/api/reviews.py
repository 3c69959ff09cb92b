"""Serves the hub's self-subject reviews, for `kubectl auth whoami` and `kubectl auth can-i`.

A scope is where a user may use a verb: everywhere, or in some tenants. If a kind has a `category`,
authorization rules use that name in place of the kind's plural.
"""

from collections.abc import Callable, Sequence

from aiohttp import web

from federation.api import protobuf, wire
from federation.api.discovery import verbs
from federation.auth.authorizer import Authorizer
from federation.errors import Forbidden
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.resource import Resource

_AUTHENTICATION = "authentication.k8s.io/v1"
_AUTHORIZATION = "authorization.k8s.io/v1"


class Reviews:
    def __init__(
        self, authorizer: Authorizer, models: Callable[[], Sequence[type[Resource]]]
    ) -> None:
        self._authorizer = authorizer
        self._models = models

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(f"/apis/{_AUTHENTICATION}/selfsubjectreviews", self._who_am_i),
            web.post(f"/apis/{_AUTHORIZATION}/selfsubjectaccessreviews", self._can_i),
            web.post(f"/apis/{_AUTHORIZATION}/selfsubjectrulesreviews", self._list_rules),
        ]

    async def _who_am_i(self, request: web.Request) -> web.Response:
        identity = request[wire.IDENTITY]
        user = {"username": identity.user, "groups": sorted(identity.groups)}
        return _review(request, _AUTHENTICATION, "SelfSubjectReview", {"userInfo": user})

    async def _can_i(self, request: web.Request) -> web.Response:
        identity, spec = request[wire.IDENTITY], await _spec(request, protobuf.access_review_spec)

        def asked(name: str) -> str:
            sections = ("resourceAttributes", "nonResourceAttributes")
            return "".join(str(lookup(spec, (section, name)) or "") for section in sections)

        verb, namespace, subresource = asked("verb"), asked("namespace"), asked("subresource")
        resource = asked("path") or "/".join(filter(None, [asked("resource"), subresource]))
        named = [served for served in self._models() if served.kind.plural == asked("resource")]
        model = max(named, key=lambda served: served.kind.group == asked("group"), default=None)
        if model and model.kind.category:
            resource = resource.replace(model.kind.plural, model.kind.category, 1)
        if model and not model.kind.namespaced:
            namespace = ""  # kubectl sends its default namespace even for a cluster-scoped kind.
        status: Document = {"allowed": True}
        try:
            self._authorizer.require(identity, verb, resource, namespace, asked("name"))
        except Forbidden:
            status["allowed"] = False
        if model and verb != "*" and verb not in verbs(model, subresource):
            status = {"allowed": False, "reason": f"nobody may {verb} {resource}"}
        return _review(request, _AUTHORIZATION, "SelfSubjectAccessReview", status)

    async def _list_rules(self, request: web.Request) -> web.Response:
        namespace = str(lookup(await _spec(request, protobuf.rules_review_spec), ("namespace",)))
        identity, rules = request[wire.IDENTITY], []
        for model in self._models():
            plural = model.kind.plural
            for verb in verbs(model):
                scope = self._authorizer.scope(identity, verb, model.kind.category or plural)
                rule = {"apiGroups": [model.kind.group], "resources": [plural], "verbs": [verb]}
                if scope.covers(namespace if model.kind.namespaced else ""):
                    rules.append(rule)
                elif scope and not model.kind.namespaced:
                    rules.append(rule | {"resourceNames": sorted(scope.tenants)})
        status = {"resourceRules": rules, "nonResourceRules": [], "incomplete": False}
        return _review(request, _AUTHORIZATION, "SelfSubjectRulesReview", status)


async def _spec(request: web.Request, from_protobuf: Callable[[bytes], Document]) -> object:
    if request.content_type == protobuf.MEDIA_TYPE:
        return from_protobuf(await wire.body(request))
    return lookup(await wire.document(request), ("spec",))


def _review(request: web.Request, api_version: str, kind: str, status: Document) -> web.Response:
    review = {"apiVersion": api_version, "kind": kind, "metadata": {}, "status": status}
    return wire.respond(request, review, status=201)
