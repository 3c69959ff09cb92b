"""Who may do what on the hub."""

import base64
import time
from dataclasses import replace
from datetime import timedelta

import orjson
import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey, RSAKey

from e2e.harness import Kubectl, manifest, one_line_error, person, signed_in, tenantry, unique
from e2e.issuer import Issuer
from federation.kinds.access_token import AccessToken
from federation.kinds.cluster import Cluster
from federation.kinds.namespace import Namespace
from sync.kube.client import Client
from sync.kube.errors import StatusError
from tenantry.server.hub import KINDS
from tenants.kinds.tenant import Tenant
from testbed.hub import Hub
from testbed.waiting import wait_for

TENANTS = Tenant.kind.path()
READ = "get list watch"
ALL = f"{READ} create update patch delete"


@pytest.fixture(scope="module")
def tenants(hub):
    """Two tenants. In the first, each role is held by a user of the same name."""
    mine, theirs = unique("mine"), unique("theirs")
    members = [person(role, role) for role in ("owner", "editor", "viewer")]
    members.append(person("partial-owner", "owner") | {"namespaces": [mine]})
    hub.api.create(TENANTS, manifest(mine, members=members, quota={"hard": {"pods": 1}}))
    hub.api.create(TENANTS, manifest(theirs))
    return mine, theirs


POLICIES = ["admissionpolicies", "constrainttemplates", "configs", "syncsets", "policypreviews"]
POLICIES += ["governancepolicies", "governancesettings"]
WISHES = ["workloads", "workloadmoves"]
OBSERVED = dict.fromkeys(
    [
        "events",
        "namespaces",
        "usagereports",
        "tenantnamespaces",
        "tenants",
        *WISHES,
        "workloadreports",
        "namespacedrevisions",
        "compliancereports",
        "violations",
        "isolationtasks",
    ],
    READ,
)
PLATFORM_READS = OBSERVED | dict.fromkeys(
    [
        "clusters",
        "revisions",
        "tenantclasses",
        "tenantplans",
        "deletedtenants",
        "quotaledgers",
        "quotarequests",
        "retainedusages",
        "workloadplans",
        "capacityreports",
        "heartbeats",
        "restorations",
        "verifications",
        "policyplans",
        "policyreports",
        "isolationreports",
        *POLICIES,
    ],
    READ,
)
WRITABLE = [
    "accesstokens",
    "clusters",
    "tenantclasses",
    "tenantnamespaces",
    "tenants",
    "verifications",
    "restorations",
    "secrets",
    "violations",
    "isolationtasks",
    *WISHES,
    *POLICIES,
]
AUDITED = PLATFORM_READS | dict.fromkeys(["accesstokens", "auditchains", "auditrecords"], READ)
RIGHTS = {
    "tenantry:admins": AUDITED | dict.fromkeys(WRITABLE, ALL),
    "tenantry:auditors": AUDITED,
    "tenantry:gitops": PLATFORM_READS
    | dict.fromkeys(
        ["tenants", "tenantclasses", "tenantnamespaces", "secrets", *WISHES, *POLICIES], ALL
    )
    | {"clusters": f"{READ} update patch"},
    "tenantry:metrics": {},
    "tenantry:reporters": {"violations": "create update patch"},
    "owner": OBSERVED
    | dict.fromkeys(WISHES, ALL)
    | {"tenantnamespaces": ALL, "tenants": f"{READ} update patch"},
    "editor": OBSERVED | dict.fromkeys(WISHES, ALL),
    "viewer": OBSERVED,
    "partial-owner": OBSERVED,
    "stranger": {},
}
PATHS = {
    "/backup": ["tenantry:admins"],
    "/agent/v1/feed": [],
    "/metrics": ["tenantry:admins", "tenantry:auditors", "tenantry:metrics"],
    "/vitals": ["tenantry:admins", "tenantry:auditors"],
    "/audit/verification": ["tenantry:admins", "tenantry:auditors"],
}


def status_of(api, method, path):
    """There are more of these requests than a user may send in one burst."""
    return wait_for("its turn", lambda: (it := api.send(method, path).status) != 429 and it)


def is_allowed(api, kind, verb, tenant):
    """Each request is spoiled, so that one which gets past authorization changes nothing."""
    namespace = tenant if kind.namespaced else ""
    one, many = kind.path(tenant, namespace), kind.path(namespace=namespace)
    method, path = {
        "get": ("GET", one),
        "list": ("GET", many),
        "watch": ("GET", f"{many}?watch=true&resourceVersion=spoiled"),
        "create": ("POST", many),
        "update": ("PUT", one),
        "patch": ("PATCH", one),
        "delete": ("DELETE", f"{one}?dryRun=spoiled"),
    }[verb]
    status = status_of(api, method, path)
    assert status in (200, 400, 403, 404, 405, 415)
    return status not in (403, 405)


@pytest.mark.parametrize("role", RIGHTS)
def test_every_role_against_every_kind_and_verb(hub, tenants, role):
    mine, theirs = tenants
    api = signed_in(hub, role, role)
    kinds = [model.kind for model in (*KINDS, Namespace)]

    found = {
        k.plural: " ".join(v for v in ALL.split() if is_allowed(api, k, v, mine)) for k in kinds
    }

    assert {plural: verbs for plural, verbs in found.items() if verbs} == RIGHTS[role]
    for path, roles in PATHS.items():
        assert status_of(api, "GET", path) == (200 if role in roles else 403)
    if not role.startswith("tenantry:"):
        elsewhere = [
            (k.plural, v) for k in kinds for v in ALL.split() if is_allowed(api, k, v, theirs)
        ]
        assert set(elsewhere) <= {
            (p, v) for p in ("tenants", "namespaces") for v in ("list", "watch")
        }
    may_set_status = status_of(api, "PUT", f"{TENANTS}/{mine}/status") != 403
    assert may_set_status == (role == "tenantry:admins")


def test_a_tenant_user_lists_only_their_own(hub, tenants):
    mine, _ = tenants
    viewer = signed_in(hub, "viewer")
    assert [each["metadata"]["name"] for each in viewer.get(f"{TENANTS}?limit=1")["items"]] == [
        mine
    ]
    assert "continue" not in viewer.get(f"{TENANTS}?limit=1")["metadata"]
    assert [each["metadata"]["name"] for each in viewer.get("/api/v1/namespaces")["items"]] == [
        mine
    ]
    events = wait_for("an event", lambda: viewer.get("/api/v1/events")["items"])
    assert {each["metadata"]["namespace"] for each in events} == {mine}


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"quota": {"hard": {"pods": 99}}}},
        {"spec": {"quota": None}},
        {"spec": {"clusters": {}}},
        {"spec": {"isolation": {"podSecurity": "privileged"}}},
        {"spec": {"enforcement": "Observe"}},
        {"spec": {"class": "roomy"}},
        {"spec": {"selfService": {"maxNamespaces": 9}}},
        {"spec": {"namespaces": ["somebody-elses"], "adopt": True}},
        {"spec": {"members": [{"kind": "Group", "name": "system:authenticated", "role": "owner"}]}},
        {"metadata": {"labels": {"tier": "gold"}}},
        {"metadata": {"annotations": {"tenantry.io/rollout-paused": "true"}}},
    ],
    ids=str,
)
def test_an_owner_can_change_members_and_nothing_else(hub, tenants, patch):
    owner, path = signed_in(hub, "owner"), f"{TENANTS}/{tenants[0]}?dryRun=All"
    owner.merge(path, {"spec": {"members": [person("friend")]}})
    with pytest.raises(StatusError, match='user "owner" may not') as refusal:
        owner.merge(path, patch)
    assert refusal.value.code == 403


def test_gitops_can_label_a_cluster_but_not_touch_or_apply_its_credentials(hub):
    name, gitops = unique("c"), signed_in(hub, "flux", "tenantry:gitops")
    cluster = {
        "metadata": {"name": name},
        "spec": {"endpoint": "https://127.0.0.1:1", "token": "a"},
    }
    with pytest.raises(StatusError, match="may not create clusters"):
        gitops.request(
            "PATCH",
            f"{Cluster.kind.path(name)}?fieldManager=x",
            cluster,
            "application/apply-patch+yaml",
        )
    hub.api.create(Cluster.kind.path(), cluster)
    try:
        gitops.merge(Cluster.kind.path(name), {"metadata": {"labels": {"env": "prod"}}})
        with pytest.raises(StatusError, match=r"may not change spec\.token"):
            gitops.merge(Cluster.kind.path(name), {"spec": {"token": "b"}})
    finally:
        hub.api.delete(Cluster.kind.path(name))
        wait_for("it to go", lambda: not hub.api.find(Cluster.kind.path(name)))


@pytest.mark.parametrize(
    ("loss", "code"), [("membership", 403), ("revocation", 401), ("expiry", 401)]
)
async def test_an_open_watch_ends_with_the_access(hub, loss, code):
    name, user = unique(), unique("u")
    hub.api.create(TENANTS, manifest(name, members=[person(user)]))
    api = signed_in(hub, user, life=timedelta(seconds=4 if loss == "expiry" else 600))
    seen = []

    async def watch():
        async with Client(api.connection) as client, client.watch(TENANTS, {}, 60) as events:
            async for event in events:
                seen.append(event["object"])
                if len(seen) == 1 and loss == "membership":
                    hub.api.merge(f"{TENANTS}/{name}", {"spec": {"members": None, "adopt": True}})
                elif len(seen) == 1 and loss == "revocation":
                    hub.api.delete(AccessToken.kind.path(api.token.split("_")[1]))

    with pytest.raises(StatusError) as end:
        await watch()
    assert end.value.code == code
    assert {(each["metadata"]["name"], each["spec"]["adopt"]) for each in seen} == {(name, False)}
    assert api.send("GET", f"{TENANTS}/{name}").status == code


def test_kubeconfig_whoami_and_can_i(hub, tenants, tmp_path):
    mine, theirs = tenants
    (tmp_path / "config").write_text(hub.run("kubeconfig", "--user", "owner", "--group", "devs"))
    kubectl = Kubectl(tmp_path / "config")

    def can_i(*question):
        return kubectl.attempt("auth", "can-i", *question).stdout.split()[0]

    assert kubectl("auth", "whoami").split()[2:] == ["Username", "owner", "Groups", "[devs]"]
    assert can_i("create", "tenantnamespaces", "-n", mine) == "yes"
    assert can_i("create", "tenantnamespaces", "-n", theirs) == "no"
    assert (can_i("get", f"tenants/{mine}"), can_i("get", f"tenants/{theirs}")) == ("yes", "no")
    assert (can_i("list", "clusters"), can_i("get", "/metrics")) == ("no", "no")
    assert "tenantnamespaces.tenantry.io" in kubectl("auth", "can-i", "--list", "-n", mine)
    more = tenantry("kubeconfig", "--user", "x", "--kubeconfig", tmp_path / "config")
    assert "may not create accesstokens" in one_line_error(more)


def test_a_forged_hub_token_gets_401(hub):
    real = signed_in(hub, "ada", "tenantry:admins")
    assert real.send("GET", TENANTS).status == 200
    assert replace(real, token=real.token[:-4] + "zzzz").send("GET", TENANTS).status == 401
    assert b"digest" not in orjson.dumps(
        [each["spec"] for each in real.get(AccessToken.kind.path())["items"]]
    )


@pytest.fixture(scope="module")
def oidc(programs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("oidc")
    with Issuer(directory) as issuer:
        flags = [
            *("--oidc-issuer", issuer.url, "--oidc-ca", str(issuer.ca), "--oidc-audience", "hub"),
            *(
                "--oidc-user-claim",
                "email",
                "--oidc-groups-claim",
                "teams",
                "--oidc-role",
                "admin=platform",
            ),
        ]
        with Hub(directory / "hub", *flags) as hub:
            yield issuer, hub


def whoami(hub, token):
    answer = replace(hub.api, token=token).send(
        "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    )
    return (
        orjson.loads(answer.data)["status"]["userInfo"] if answer.status == 201 else answer.status
    )


def test_an_id_token_gives_its_user_groups_and_mapped_roles_only(oidc):
    issuer, hub = oidc
    groups = whoami(hub, issuer.token(teams=["platform", "devs"]))["groups"]
    assert groups == ["devs", "platform", "tenantry:admins"]
    assert whoami(hub, issuer.token(teams=["tenantry:admins"])) == {
        "username": "a@example.com",
        "groups": [],
    }


@pytest.mark.parametrize(
    "claims",
    [
        {"exp": int(time.time()) - 5},
        {"exp": None},
        {"nbf": int(time.time()) + 86400},
        {"aud": "another-client"},
        {"aud": None},
        {"iss": "https://elsewhere.invalid"},
        {"email": None},
        {"email": "system:tenantry"},
        {"email_verified": False},
    ],
    ids=lambda claims: "".join(claims),
)
def test_an_id_token_with_a_wrong_claim_gets_401(oidc, claims):
    issuer, hub = oidc
    assert whoami(hub, issuer.token(aud=["other", "hub"])) != 401
    assert whoami(hub, issuer.token(**claims)) == 401


def test_forged_and_unsigned_id_tokens_get_401(oidc):
    issuer, hub = oidc
    key = issuer.keys[0]
    _, payload, signature = issuer.token().split(".")
    unsigned = base64.urlsafe_b64encode(b'{"alg": "none"}').decode().rstrip("=")
    as_secret = OctKey.import_key(key.as_dict(private=False)["n"])
    forgeries = [
        issuer.token(key=RSAKey.generate_key(2048, {"kid": key.kid})),
        f"{unsigned}.{payload}.",
        f"{unsigned}.{payload}.{signature}",
        jwt.encode({"alg": "HS256", "kid": key.kid}, issuer.claims(), as_secret),
        "a.b.c",
        "W10.W10.W10",
    ]
    assert [whoami(hub, token) for token in forgeries] == [401] * len(forgeries)


def test_the_issuers_keys_can_rotate(oidc):
    issuer, hub = oidc
    old = issuer.token()
    assert whoami(hub, old) != 401
    issuer.keys = [ECKey.generate_key("P-256", {"kid": "next"})]
    wait_for("the new key", lambda: whoami(hub, issuer.token()) != 401)
    assert whoami(hub, old) == 401


def test_a_tenant_user_cannot_flood_the_audit_log(hub):
    name = unique()
    hub.api.create(TENANTS, manifest(name, members=[person("flood", "owner")]))
    owner, patch = signed_in(hub, "flood"), {"Content_Type": "application/merge-patch+json"}

    answers = [owner.send("PATCH", Tenant.kind.path(name), b"{}", **patch) for _ in range(320)]

    assert {each.status for each in answers[:300]} == {200}
    refusal = next(each for each in answers if each.status == 429)
    assert 1 <= int(refusal.headers["Retry-After"]) <= 5
    assert b"300 writes at once" in refusal.data
    assert owner.get(Tenant.kind.path(name))
