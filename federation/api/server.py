"""The aiohttp application: authenticate, route, and answer every failure with a `Status`."""

import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property, partial

import prometheus_client
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import Counter, Histogram

from federation.api import health, wire
from federation.api.catalog import Catalog
from federation.api.endpoints import Call, Endpoint, Text
from federation.api.mutations import Mutations
from federation.api.reads import Reads
from federation.api.registry import Registry
from federation.api.reviews import Reviews
from federation.api.throttle import Throttle
from federation.auth.authorizer import READ, Authorizer
from federation.auth.identity import Authenticator
from federation.errors import ApiError, BadRequest, TooManyRequests, Unauthorized, Unavailable
from federation.model.resource import Resource
from federation.store.store import Store

_ANONYMOUS = ("livez", "readyz", "healthz", "version")
_SHUTDOWN_SECONDS = 5
_OPERATION = web.RequestKey("operation", tuple[str, str])

_REQUESTS = Counter("tenantry_api_requests", "API requests.", ["verb", "resource", "code"])
_DURATION = Histogram(
    "tenantry_api_request_duration_seconds", "API latency, watches aside.", ["verb", "resource"]
)

log = structlog.get_logger()


class ApiServer:
    def __init__(
        self,
        store: Store,
        authenticators: Sequence[Authenticator],
        authorizer: Authorizer,
        readiness: Mapping[str, health.Check],
        endpoints: Sequence[Endpoint],
        routes: Sequence[web.RouteDef] = (),
        *,
        public: Sequence[web.RouteDef] = (),
        has_api: bool = True,
    ) -> None:
        """Public routes need no token. Without the API it serves only health and metrics."""
        self._anonymous = {*_ANONYMOUS, *(each.path.split("/")[1] for each in public)}
        self._more_routes = [*routes, *public]
        self._has_api = has_api
        self._authenticators = authenticators
        self._authorizer = authorizer
        self._readiness = readiness
        self._endpoints = endpoints
        self._throttle = Throttle()
        self._hub_id = store.hub_id
        self._cache = store.cache
        self._reads = Reads(store, authorizer)
        mutations = Mutations(Registry(store, authorizer))
        self._handlers = {
            "get": self._reads.get,
            "list": self._reads.list,
            "watch": self._reads.watch,
            "create": mutations.create,
            "update": mutations.update,
            "patch": mutations.patch,
            "delete": mutations.delete,
        }

    @asynccontextmanager
    async def serving(self, listener: socket.socket, tls: ssl.SSLContext) -> AsyncIterator[None]:
        """Serve while the block lasts. Then end the watches, and let requests in flight finish."""
        runner = web.AppRunner(
            self._application(),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        try:
            with ExitStack() as stack:
                for family in self._cache.families.values():
                    definitions = self._cache.table(family.source)
                    stack.enter_context(definitions.subscribed(self._definition_changed))
                await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
                yield
        finally:
            self._reads.close_watches()
            await runner.cleanup()

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._cache.models, self._hub_id)

    def _definition_changed(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new):
            vars(self).pop("_catalog", None)

    def _application(self) -> web.Application:
        app = web.Application(middlewares=[self._front], client_max_size=wire.MAX_BODY_BYTES)
        for name, checks in (("livez", {}), ("healthz", {}), ("readyz", self._readiness)):
            for path in (f"/{name}", f"/{name}/{{check}}"):
                app.router.add_get(path, partial(health.report, checks=checks))
        app.router.add_get("/metrics", self._metrics)
        if not self._has_api:
            app.router.add_route("*", "/{path:(?s:.*)}", _no_api)
            return app
        app.add_routes(self._more_routes)
        app.add_routes(
            web.route(it.method, it.path, partial(self._call, it)) for it in self._endpoints
        )
        app.add_routes(Reviews(self._authorizer, lambda: self._cache.models).routes())
        app.router.add_get("/openapi/v2", _empty_openapi_v2)

        app.router.add_route("*", "/{path:(?s:.*)}", self._resource)
        return app

    @web.middleware
    async def _front(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        started = time.monotonic()
        try:
            if self._needs_a_token(request):
                await self._authenticate(request)
            response = await handler(request)
        except ApiError as error:
            response = wire.respond(request, error.status(), error.code)
            if isinstance(error, TooManyRequests):
                response.headers["Retry-After"] = str(error.retry_after)
        except ConnectionError:
            raise  # The client has gone, and aiohttp knows what to do about that.
        except Exception:
            log.exception("request crashed", method=request.method, path=request.path)
            response = wire.respond(request, ApiError("see the hub's log").status(), 500)

        verb, resource = request.get(_OPERATION, ("other", ""))
        _REQUESTS.labels(verb, resource, response.status).inc()
        if verb != "watch":
            _DURATION.labels(verb, resource).observe(time.monotonic() - started)
        log.debug("request", method=request.method, path=request.path, code=response.status)
        return response

    def _needs_a_token(self, request: web.Request) -> bool:
        first, *rest = request.path.split("/")[1:]
        return first not in self._anonymous or (not first and bool(rest))

    async def _authenticate(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("send a bearer token in the Authorization header")
        if any(header.lower().startswith("impersonate-") for header in request.headers):
            raise BadRequest("the hub does not impersonate; use `tenantry kubeconfig --user`")
        for authenticator in self._authenticators:
            if identity := await authenticator.identify(token.strip()):
                self._throttle.admit_request(identity)
                request[wire.IDENTITY] = identity
                return
        raise Unauthorized("the bearer token is not valid for this hub")

    async def _metrics(self, request: web.Request) -> web.Response:
        self._authorizer.require(request[wire.IDENTITY], "get", "/metrics")
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    async def _call(self, endpoint: Endpoint, request: web.Request) -> web.Response:
        identity = request[wire.IDENTITY]
        scope = self._authorizer.require(identity, *endpoint.needs or ("get", endpoint.path))
        body = await wire.document(request) if endpoint.method == "POST" else None
        answer = await endpoint.answer(Call(request.query, scope, identity.user, body))
        if isinstance(answer, Text):
            return web.Response(text=answer.content, content_type=answer.media_type)
        return wire.respond(request, answer)

    async def _resource(self, request: web.Request) -> web.StreamResponse:
        if request.method in ("GET", "HEAD") and (document := self._catalog.document(request.path)):
            return wire.respond(request, document)
        verb, target = self._catalog.routes.resolve(request)
        request[_OPERATION] = verb, target.kind.plural
        identity = request[wire.IDENTITY]
        self._authorizer.require(identity, verb, target.resource, target.namespace, target.name)
        if verb not in READ:
            self._throttle.admit_write(identity)
        return await self._handlers[verb](request, target)


async def _no_api(_: web.Request) -> web.Response:
    raise Unavailable("this replica does not have the role api")


async def _empty_openapi_v2(_: web.Request) -> web.Response:
    """kubectl cannot apply a `kind: List` file without this, but needs nothing in it."""
    return web.Response(content_type="application/octet-stream")
