"""Service account tokens that tenant users can get last a day at most."""

import base64
from dataclasses import replace

import orjson
import pytest

from e2e.harness import Kubectl, admitted, can, create_pod, logged_in, person, unique
from e2e.workloads import Applied
from federation.model.paths import lookup
from sync.kube.errors import StatusError
from sync.kube.objects import NAMESPACE, POD, ROLE_BINDING, SECRET, SERVICE_ACCOUNT
from testbed.waiting import wait_for

pytestmark = pytest.mark.both_modes

DAY = 24 * 3600
ON_EU = {"names": ["eu"]}


def usable_tenant(fleet, **spec):
    eu = fleet.members["eu"]
    name = fleet.synced(members=[person("olga", "owner")], clusters=ON_EU, **spec)
    wait_for("the account", lambda: eu.api.find(SERVICE_ACCOUNT.path("default", name)))
    wait_for("access", lambda: can(eu, "olga", name))
    return name


@pytest.fixture
def tenant(fleet):
    return usable_tenant(fleet)


@pytest.fixture
def owner(eu):
    return logged_in(eu, "olga")


def mint(api, namespace, seconds=None, pod=None):
    spec = {"expirationSeconds": seconds}
    if pod:
        spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
    path = f"{SERVICE_ACCOUNT.path('default', namespace)}/token"
    return api.create(path, {"spec": spec})["status"]["token"]


def lifetime(token):
    claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return claims["exp"] - claims["iat"]


def token_secret(name="token", account="default"):
    metadata = {"name": name, "annotations": {"kubernetes.io/service-account.name": account}}
    return SECRET.new(metadata, type="kubernetes.io/service-account-token")


def pod_with_token(seconds):
    source = {"serviceAccountToken": {"path": "token", "expirationSeconds": seconds}}
    spec = {
        "containers": [{"name": "main", "image": "app"}],
        "volumes": [{"name": "token", "projected": {"sources": [{"downwardAPI": {}}, source]}}],
    }
    return POD.new({"name": unique("p")}, spec=spec)


def bind(member, namespace, role, subject):
    binding = ROLE_BINDING.new(
        {"name": unique("b")}, roleRef={"kind": "ClusterRole", "name": role}, subjects=[subject]
    )
    member.api.create(ROLE_BINDING.path(namespace=namespace), binding)


def test_a_token_request_gets_a_day_at_most(tenant, owner, eu):
    pod = create_pod(eu, tenant)["metadata"]["name"]
    assert lifetime(mint(owner, tenant)) == 3600
    assert lifetime(mint(owner, tenant, DAY)) == DAY
    with pytest.raises(StatusError, match=r"at most 86400 seconds.*isolation.longLivedTokens"):
        mint(owner, tenant, DAY + 1)

    assert lifetime(mint(eu.api, tenant, 3607, pod)) > 300 * DAY
    with pytest.raises(StatusError, match="bound to a pod"):
        mint(owner, tenant, 3607, pod)


def test_a_kubelet_still_gets_the_token_of_an_ordinary_pod(tenant, eu):
    pod = create_pod(eu, tenant)["metadata"]["name"]
    bind(eu, tenant, "system:node", {"kind": "Group", "name": "system:nodes"})
    wait_for("its rights", lambda: can(eu, "system:node:n", tenant, groups=["system:nodes"]))

    token = Kubectl(eu.kubeconfig)(
        *("--as=system:node:n", "--as-group=system:nodes", "-n", tenant),
        *("create", "token", "default", "--duration=3607s"),
        *("--bound-object-kind=Pod", f"--bound-object-name={pod}"),
    )

    assert lifetime(token) >= 3607


def test_a_minted_token_cannot_renew_itself_but_a_pod_can_request_tokens(tenant, owner, eu):
    pod = create_pod(eu, tenant)["metadata"]["name"]
    bind(eu, tenant, "edit", {"kind": "ServiceAccount", "name": "default"})
    wait_for("its rights", lambda: can(eu, f"system:serviceaccount:{tenant}:default", tenant))

    with pytest.raises(StatusError, match="only with the token of a pod"):
        mint(replace(eu.api, token=mint(owner, tenant)), tenant)
    as_the_pod = replace(eu.api, token=mint(eu.api, tenant, pod=pod))
    assert lifetime(mint(as_the_pod, tenant)) == 3600
    for api in (owner, as_the_pod):
        with pytest.raises(StatusError, match="bound to a pod"):
            mint(api, tenant, DAY, pod)


def test_a_projected_token_lasts_a_day_at_most_whoever_creates_the_pod(tenant, owner, eu):
    pods = POD.path(namespace=tenant)
    assert owner.create(pods, pod_with_token(DAY))
    for api in (owner, eu.api):
        with pytest.raises(StatusError, match="a projected token may last at most"):
            api.create(pods, pod_with_token(DAY + 1))


def test_a_token_secret_is_refused_directly_and_through_a_workload(fleet, tenant, owner, eu):
    secrets = SECRET.path(namespace=tenant)
    assert owner.create(secrets, SECRET.new({"name": "plain"}, stringData={"a": "b"}))
    with pytest.raises(StatusError, match="never expires"):
        owner.create(secrets, token_secret())

    workload = Applied(fleet, tenant, token_secret())
    wait_for("the refusal", lambda: "never expires" in str(fleet.hub.api.get(workload.path)))
    assert not eu.api.find(SECRET.path("token", tenant))


def test_a_class_grants_long_lived_tokens_and_what_exists_survives_its_end(fleet, owner, eu):
    with fleet.tenant_class(isolation={"longLivedTokens": True}) as granting:
        name = usable_tenant(fleet, **{"class": granting})
        assert lifetime(mint(owner, name, 30 * DAY)) == 30 * DAY
        pod = owner.create(POD.path(namespace=name), pod_with_token(30 * DAY))
        secret = SECRET.path_of(owner.create(SECRET.path(namespace=name), token_secret()))
        wait_for("its token", lambda: lookup(owner.get(secret), ("data", "token")))

        fleet.edit(name, isolation={"longLivedTokens": False})

        wait_for("the end of the grant", lambda: not admitted(mint, owner, name, 30 * DAY))
        for path in (POD.path_of(pod), secret):
            assert owner.merge(path, {"metadata": {"labels": {"still": "editable"}}})
        with pytest.raises(StatusError, match="never expires"):
            owner.merge(secret, token_secret(account="another"))

        def warnings():
            return fleet.status(name)["clusters"][0].get("warnings", [])

        [warning] = wait_for("a warning", warnings)
        assert warning.startswith(f"Secret {name}/token holds a token that never expires")
        owner.delete(secret)
        wait_for("the warning to go", lambda: not warnings())


def test_observe_lists_long_lived_tokens_and_refuses_none(fleet, owner, eu):
    name = unique("legacy")
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": name}))
    wait_for("the account", lambda: eu.api.find(SERVICE_ACCOUNT.path("default", name)))
    eu.api.create(SECRET.path(namespace=name), token_secret())
    eu.api.create(POD.path(namespace=name), pod_with_token(2 * DAY))

    usable_tenant(fleet, name=name, adopt=True, enforcement="Observe")

    secret, pod = wait_for("findings", lambda: fleet.status(name)["clusters"][0].get("wouldRefuse"))
    assert secret.startswith(f"Secret {name}/token holds a token that never expires")
    assert "a projected token may last at most" in pod
    assert lifetime(mint(owner, name, 2 * DAY)) == 2 * DAY
