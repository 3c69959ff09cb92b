"""The hub's API server, an aiohttp application that follows the conventions of Kubernetes.

One middleware takes every request through the same steps. It authenticates the bearer token,
applies the user's rate and concurrency limits, charges the CPU time to that user's share of the
event loop, and turns any failure into a `Status`. Paths that match no other route are resolved as
resources, authorized, and passed to the handler of their verb.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial

import prometheus_client
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import Counter, Histogram

from federation.api import buffers, health, sending, wire
from federation.api.accepting import accept_connections
from federation.api.callers import Caller, Callers, IdleConnections
from federation.api.catalog import Catalog
from federation.api.converter import Converter
from federation.api.endpoints import Call, Endpoint, Text
from federation.api.mutations import Mutations
from federation.api.reads import Reads
from federation.api.registry import Registry
from federation.api.reviews import Reviews
from federation.api.throttle import Throttle
from federation.auth.authorizer import READ, Authorizer
from federation.auth.identity import Authenticator, Identity
from federation.errors import ApiError, BadRequest, TooManyRequests, Unauthorized, Unavailable
from federation.fairness import LoopShare, charged_to, pause_if_due
from federation.model.resource import Resource
from federation.runtime.tasks import running
from federation.store.store import Store

_ANONYMOUS_PATHS = ("livez", "readyz", "healthz", "version")
_SHUTDOWN_SECONDS = 5
_REFUSAL_SECONDS = 0.001
"""About what it costs to read, authenticate and refuse a request."""
_OPERATION = web.RequestKey("operation", tuple[str, str])
"""A request's verb and resource, which label its metrics."""

_REQUESTS = Counter("tenantry_api_requests", "API requests.", ["verb", "resource", "code"])
_DURATION = Histogram(
    "tenantry_api_request_duration_seconds", "API latency, watches aside.", ["verb", "resource"]
)

log = structlog.get_logger()


@dataclass(eq=False)
class ApiServer:
    store: Store
    authenticators: Sequence[Authenticator]
    authorizer: Authorizer
    readiness: Mapping[str, health.Check]
    endpoints: Sequence[Endpoint]
    routes: Sequence[web.RouteDef] = ()
    public: Sequence[web.RouteDef] = ()
    """Routes that need no token."""
    webhooks: Sequence[web.RouteDef] = ()
    """Routes that authenticate their callers themselves."""
    has_api: bool = True
    """If false, the server serves only health checks, metrics and webhooks."""

    def __post_init__(self) -> None:
        self._anonymous = {*_ANONYMOUS_PATHS, *(route.path.split("/")[1] for route in self.public)}
        self._endpoint_paths = {endpoint.path for endpoint in self.endpoints}
        self._throttle = Throttle()
        self._callers = Callers()
        self._idle = IdleConnections()
        self._converter = Converter()
        self._reads = Reads(self.store, self.authorizer)
        mutations = Mutations(Registry(self.store, self.authorizer, self._throttle), self._throttle)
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
            auto_decompress=False,
            handler_cancellation=True,
            read_bufsize=buffers.READ_BUFFER_BYTES,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        buffers.tune_listener(listener)
        await runner.setup()
        try:
            with ExitStack() as stack:
                # A family is a set of kinds that objects define at run time, as CRDs do.
                for family in self.store.cache.families.values():
                    definitions = self.store.cache.table(family.source)
                    stack.enter_context(definitions.subscribed(self._definition_changed))
                assert runner.server
                async with running(accepting=accept_connections(listener, tls, runner.server)):
                    yield
        finally:
            self._reads.close_watches()
            await runner.cleanup()
            await self._converter.close()

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self.store.cache.models, self.store.hub_id)

    def _definition_changed(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new):  # A kind was added or removed, so the catalog must be rebuilt.
            vars(self).pop("_catalog", None)

    def _application(self) -> web.Application:
        app = web.Application(middlewares=[self._middleware])
        app[wire.CONVERTER] = self._converter
        for name, checks in (("livez", {}), ("healthz", {}), ("readyz", self.readiness)):
            for path in (f"/{name}", f"/{name}/{{check}}"):
                app.router.add_get(path, partial(health.report, checks=checks))
        app.router.add_get("/metrics", self._metrics)
        app.add_routes(self.webhooks)
        if not self.has_api:
            app.router.add_route("*", "/{path:(?s:.*)}", _no_api)
            return app
        app.add_routes([*self.routes, *self.public])
        for endpoint in self.endpoints:
            handler = partial(self._call_endpoint, endpoint)
            app.add_routes([web.route(endpoint.method, endpoint.path, handler)])
        app.add_routes(Reviews(self.authorizer, lambda: self.store.cache.models).routes())
        app.router.add_get("/openapi/v2", _empty_openapi_v2)

        app.router.add_route("*", "/{path:(?s:.*)}", self._serve_resource)
        return app

    @web.middleware
    async def _middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        started = time.monotonic()
        if any(request.match_info.handler == route.handler for route in self.webhooks):
            return await handler(request)
        self._idle.mark_busy(request)
        buffers.limit_connection(request)
        # Requests without a token share one set of limits. Those without a body are exempt, so
        # that health probes never wait behind other anonymous requests.
        request[wire.CALLER] = self._callers.anonymous if request.body_exists else Caller()
        try:
            if self._needs_a_token(request):
                request[wire.IDENTITY] = await self._authenticate(request)
                request[wire.CALLER] = self._callers.of(request[wire.IDENTITY])
            response = await charged_to(request[wire.CALLER].share, self._serve(request, handler))
        except ApiError as error:
            # Delay the refusal and charge for it, or a client that retries at once could keep
            # the event loop busy.
            if share := request[wire.CALLER].share or self._anonymous_share(request):
                await share.rest()
                share.charge(_REFUSAL_SECONDS)
            response = await _error_response(request, error)
        except ConnectionError:
            raise  # The client has disconnected, which aiohttp handles.
        except Exception:
            log.exception("request crashed", method=request.method, path=request.path)
            if request.writer.output_size:
                sending.abort(request)  # A part of the response has already been sent.
            response = wire.respond(request, ApiError("see the hub's log").status(), 500)
        if (identity := request.get(wire.IDENTITY)) and not identity.is_platform:
            self._idle.mark_idle(request, identity.user)

        verb, resource = request.get(_OPERATION, ("other", ""))
        _REQUESTS.labels(verb, resource, response.status).inc()
        if verb != "watch":
            _DURATION.labels(verb, resource).observe(time.monotonic() - started)
        log.debug("request", method=request.method, path=request.path, code=response.status)
        return response

    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Handle a request and send its response, which counts as in flight until it is read."""
        caller = request[wire.CALLER]
        if identity := request.get(wire.IDENTITY):
            self._throttle.admit_request(identity)
        is_watch = request.method == "GET" and bool(wire.flag(request, "watch"))
        is_costly = request.body_exists or request.path in self._endpoint_paths
        with caller.counted(is_watch=is_watch):
            async with (is_costly and caller.costly_requests) or nullcontext():
                await pause_if_due()
                try:
                    return await sending.finish_response(request, await handler(request))
                except (ApiError, asyncio.CancelledError) as error:
                    # A retry leaves a reference cycle between an exception and its frames. Their
                    # copies of the body would stay in memory until the garbage collector next runs.
                    error.__traceback__ = None
                    if not isinstance(error, ApiError):
                        raise
                    return await _error_response(request, error)

    def _anonymous_share(self, request: web.Request) -> LoopShare | None:
        return None if wire.IDENTITY in request else self._callers.anonymous.share

    def _needs_a_token(self, request: web.Request) -> bool:
        """Only the first segment decides. `/` can be public, but `//apis/...` never is."""
        first, *rest = request.path.split("/")[1:]
        return first not in self._anonymous or (not first and bool(rest))

    async def _authenticate(self, request: web.Request) -> Identity:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("send a bearer token in the Authorization header")
        if any(header.lower().startswith("impersonate-") for header in request.headers):
            raise BadRequest("the hub does not impersonate; use `tenantry kubeconfig --user`")
        for authenticator in self.authenticators:
            if identity := await authenticator.identify(token.strip()):
                return identity
        raise Unauthorized("the bearer token is not valid for this hub")

    async def _metrics(self, request: web.Request) -> web.Response:
        self.authorizer.require(request[wire.IDENTITY], "get", "/metrics")
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    async def _call_endpoint(self, endpoint: Endpoint, request: web.Request) -> web.Response:
        identity = request[wire.IDENTITY]
        scope = self.authorizer.require(identity, *endpoint.needs or ("get", endpoint.path))
        body = await wire.document(request) if endpoint.method == "POST" else None
        answer = await endpoint.answer(Call(request.query, scope, identity.user, body))
        if isinstance(answer, Text):
            return web.Response(text=answer.content, content_type=answer.media_type)
        return wire.respond(request, answer)

    async def _serve_resource(self, request: web.Request) -> web.StreamResponse:
        if request.method in ("GET", "HEAD") and (document := self._catalog.document(request.path)):
            return wire.respond(request, document)
        verb, target = self._catalog.routes.resolve(request)
        request[_OPERATION] = verb, target.kind.plural
        identity = request[wire.IDENTITY]
        self.authorizer.require(identity, verb, target.resource, target.namespace, target.name)
        if verb not in READ:
            self._throttle.admit_writes(identity, 1)
        return await self._handlers[verb](request, target)


async def _error_response(request: web.Request, error: ApiError) -> web.StreamResponse:
    response = wire.respond(request, error.status(), error.code)
    if isinstance(error, TooManyRequests):
        response.headers["Retry-After"] = str(error.retry_after)
    try:
        return await sending.finish_response(request, response)
    except Unavailable as failure:
        log.warning("cannot write a refusal as YAML, so it is sent as JSON", error=str(failure))
        return response


async def _no_api(_: web.Request) -> web.Response:
    raise Unavailable("this replica does not have the role api")


async def _empty_openapi_v2(_: web.Request) -> web.Response:
    """kubectl cannot apply a `kind: List` file without this, but needs nothing in it."""
    return web.Response(content_type="application/octet-stream")
