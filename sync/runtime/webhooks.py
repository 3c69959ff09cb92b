"""The admission webhook that members call, served by the hub or by a cluster's agent.

The webhook holds a request in a member cluster while the tenant's quota is raised for it. This
module serves the route, and passes each review to a `Reviewer`. An API server sends no credential
to a webhook, so the URL holds a token. The cluster's worker (which runs its controllers) makes the
token, and puts its digest in the Cluster's status. A token therefore speaks for one cluster only.
"""

import hashlib
import hmac
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import orjson
from aiohttp import web

from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.resource import Views
from sync.kube.webhook_server import PATH_PREFIX, WebhookServer

_MAX_REVIEW_BYTES = 8 * 1024 * 1024

Reviewer = Callable[[str, str, Document], Awaitable[Document]]
"""Takes a cluster, a hook's name and an AdmissionRequest. Returns fields for the response."""


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Webhooks:
    """The webhook routes of one process. A cluster's worker answers its calls if it runs here."""

    def __init__(self) -> None:
        self.servers: list[WebhookServer] = []
        """The addresses at which members may reach these routes, the preferred one first."""
        self.views: Views | None = None
        """Where Clusters are looked up to check a token. Until it is set, every call is refused."""
        self.fallback: Reviewer | None = None
        """Answers for a cluster whose worker runs in another process."""
        self._by_cluster: dict[str, Reviewer] = {}

    @contextmanager
    def reviewed_by(self, cluster: str, reviewer: Reviewer) -> Iterator[None]:
        self._by_cluster[cluster] = reviewer
        try:
            yield
        finally:
            if self._by_cluster.get(cluster) == reviewer:
                del self._by_cluster[cluster]

    def routes(self) -> list[web.RouteDef]:
        return [web.post(PATH_PREFIX + "/{cluster}/{token}/{hook}", self._review)]

    async def _review(self, request: web.Request) -> web.Response:
        cluster, hook = request.match_info["cluster"], request.match_info["hook"]
        if not self._is_from(cluster, request.match_info["token"]):
            raise web.HTTPUnauthorized(text="the token in the URL is not that cluster's")
        reviewer = self._by_cluster.get(cluster, self.fallback)
        try:
            body = await request.clone(client_max_size=_MAX_REVIEW_BYTES).read()
            asked = orjson.loads(body)["request"]
            response = {"uid": asked["uid"], "allowed": True}
        except (ValueError, LookupError, TypeError):
            raise web.HTTPBadRequest(text="this takes an AdmissionReview") from None
        response |= await reviewer(cluster, hook, asked) if reviewer else {}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        answer = orjson.dumps(review | {"response": response})
        return web.Response(body=answer, content_type="application/json")

    def _is_from(self, name: str, token: str) -> bool:
        cluster = self.views.view(Cluster).get(name) if self.views else None
        state = cluster.status.quota_on_demand if cluster else None
        return state is not None and hmac.compare_digest(state.token_digest, token_digest(token))
