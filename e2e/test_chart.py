"""The Helm chart, the alerts and the dashboard."""

import base64
import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path

import orjson
import pytest
import urllib3
import yaml

from e2e.alone import borrowed
from e2e.harness import Kubectl, await_reason, manifest, run, signed_in, tenantry, unique
from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.runtime.process import Process
from federation.runtime.programs import start_program
from sync.kube.objects import DEPLOYMENT, NAMESPACE, NETWORK_POLICY, POD, SECRET, STATEFUL_SET
from tenants.kinds.tenant import Tenant
from testbed.api import Api
from testbed.hub import TENANTRY
from testbed.ports import free_port
from testbed.waiting import wait_for

CHART = "manifests/chart"
DASHBOARD = Path("manifests/grafana-dashboard.json")
AGENT = (
    "--set=hub.enabled=false,agent.enabled=true,agent.invitationSecret=invitation",
    "-n",
    "tenantry-system",
)
EVERYTHING = (
    "--set=hub.keysSecret=k,hub.replicas=3,hub.externalURL=https://hub.example.com:8443",
    "--set=hub.etcd.endpoints={https://a:2379,https://b:2379},hub.etcd.secret=e",
    "--set=hub.tls.secret=t,hub.tls.issuerRef.name=ca,monitoring.enabled=true,monitoring.tokenSecret=m",
)


def started_as_rendered(member, namespace, template, root, env=None):
    """Run a pod's container here, with each mount under `root` and a free port for each port."""
    [container], volumes = (
        template["spec"]["containers"],
        {it["name"]: it for it in template["spec"]["volumes"]},
    )
    port = free_port()
    arguments = [re.sub(r"=0\.0\.0\.0:\d+$", f"=127.0.0.1:{port}", it) for it in container["args"]]
    mounted = {}
    for mount in container["volumeMounts"]:
        (directory := root / mount["name"]).mkdir(parents=True)
        if secret := volumes.get(mount["name"], {}).get("secret"):
            for name, data in member.api.get(SECRET.path(secret["secretName"], namespace))[
                "data"
            ].items():
                (directory / name).write_bytes(base64.b64decode(data))
        mounted[mount["mountPath"]] = str(directory)
    mounts = re.compile(f"(?<==)({'|'.join(mounted)})(?=/|$)")
    arguments = [
        it if it.startswith("--service-account-dir") else mounts.sub(lambda m: mounted[m[0]], it)
        for it in arguments
    ]
    assert "env" not in container
    return Process([*TENANTRY, *arguments], root / "log", env=os.environ | (env or {})), port


def test_the_chart_lints_and_refuses_values_that_cannot_work(programs):
    run("helm", "lint", "--strict", CHART, *EVERYTHING)
    rendered = {
        it["kind"]: it
        for it in yaml.safe_load_all(run("helm", "template", "hub", CHART, *EVERYTHING))
        if it
    }
    assert rendered["Certificate"]["spec"]["dnsNames"] == ["hub.example.com", "hub.default.svc"]
    assert rendered["PrometheusRule"]["spec"] == yaml.safe_load(
        Path(CHART, "alerts.yaml").read_text()
    )
    assert "volumeClaimTemplates" not in rendered["StatefulSet"]["spec"]
    assert "replica" in run(
        "helm", "template", CHART, *EVERYTHING, "--set=hub.replica=3", succeeds=False
    )
    rego = "--set=hub.enabled=false,agent.enabled=true,agent.webhook=true,agent.replicas=2"
    webhook = run("helm", "template", "it", CHART, rego, "-n", "tenantry-system")
    assert "--webhook-url=https://it-webhook.tenantry-system.svc" in webhook
    kinds = {it["kind"] for it in yaml.safe_load_all(webhook) if it}
    assert kinds == {"Deployment", "PodDisruptionBudget", "Service"}
    assert "hub.keysSecret is required" in run("helm", "template", CHART, succeeds=False)
    assert "needs hub.etcd.endpoints" in run(
        "helm", "template", CHART, "--set=hub.replicas=2", succeeds=False
    )


def test_the_installed_hub_and_agent_start_and_have_every_metric_that_is_named(members, tmp_path):
    namespace, account = unique("hub"), tmp_path / "account"
    with borrowed(members["spare"]) as spare, ExitStack() as stack:
        kubectl, helm = Kubectl(spare.kubeconfig), ("--kubeconfig", spare.kubeconfig)
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        spare.api.create(NAMESPACE.path(), NAMESPACE.new({"name": namespace, "labels": restricted}))
        tenantry("keys", "create", tmp_path / "keys")
        kubectl(
            "-n", namespace, "create", "secret", "generic", "keys", f"--from-file={tmp_path}/keys"
        )
        run("helm", "install", "hub", CHART, "-n", namespace, "--set=hub.keysSecret=keys", *helm)
        wait_for("its pod", lambda: spare.api.find(POD.path("hub-0", namespace)))

        template = spare.api.get(STATEFUL_SET.path("hub", namespace))["spec"]["template"]
        process, port = started_as_rendered(spare, namespace, template, tmp_path / "hub")
        stack.callback(process.stop)
        written = tmp_path / "hub/data/hub/admin.kubeconfig"
        wait_for("the hub", lambda: process.require_alive() or written.exists())
        admin = Api.from_kubeconfig(written)
        assert admin.server == f"https://hub.{namespace}.svc"
        hub = Api(f"https://127.0.0.1:{port}", admin.ca, admin.token)
        wait_for("its readiness", hub.is_ready)

        kubeconfig = hub.write_kubeconfig(tmp_path / "kubeconfig", "hub")
        (tmp_path / "invitation").write_text(
            tenantry("cluster", "invite", "edge", "--kubeconfig", kubeconfig).stdout
        )
        if not spare.api.find(NAMESPACE.path("tenantry-system")):
            kubectl("create", "namespace", "tenantry-system")
        kubectl(
            "-n",
            "tenantry-system",
            "create",
            "secret",
            "generic",
            "invitation",
            f"--from-file=kubeconfig={tmp_path}/invitation",
        )
        run(
            "helm",
            "install",
            "edge",
            CHART,
            *AGENT,
            f"--set=agent.extraArgs={{--service-account-dir={account}}}",
            "--take-ownership",
            "--force-conflicts",
            *helm,
        )
        stack.callback(run, "helm", "uninstall", "edge", "-n", "tenantry-system", *helm)
        template = spare.api.get(DEPLOYMENT.path("edge-agent", "tenantry-system"))["spec"][
            "template"
        ]
        account.mkdir()
        (account / "ca.crt").write_text(spare.api.ca)
        (account / "token").write_text(
            kubectl(
                "-n", "tenantry-system", "create", "token", template["spec"]["serviceAccountName"]
            )
        )
        in_a_pod = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(spare.port),
        }
        agent, agent_port = started_as_rendered(
            spare, "tenantry-system", template, tmp_path / "agent", in_a_pod
        )
        stack.callback(agent.stop)

        await_reason(hub, Cluster.kind.path("edge"), "Healthy")
        hub.create(Tenant.kind.path(), manifest(name := unique(), quota={"hard": {"pods": 1}}))
        await_reason(hub, Tenant.kind.path(name), "Synced")
        spare.api.delete(NETWORK_POLICY.path("tenantry", name))

        named = set(
            re.findall(
                r"tenantry_\w+",
                "".join(it.read_text() for it in (Path(CHART, "alerts.yaml"), DASHBOARD)),
            )
        )

        def missing():
            pages = (
                hub.send("GET", "/metrics"),
                urllib3.request("GET", f"http://127.0.0.1:{agent_port}/metrics"),
            )
            return named - set(
                re.findall(
                    r"^tenantry_\w+", "\n".join(it.data.decode() for it in pages), re.MULTILINE
                )
            )

        with suppress(TenantryError):
            wait_for("every metric", lambda: not missing(), seconds=15)
        assert (missing(), len(named) > 10) == (set(), True)


@pytest.mark.slow
def test_prometheus_evaluates_the_alerts_and_the_panels_and_sees_a_lost_cluster(hub, tmp_path):
    panels = orjson.loads(DASHBOARD.read_bytes())["panels"]
    queries = [it["expr"] for panel in panels for it in panel["targets"]]
    records = [{"record": f"panel:{at}", "expr": each} for at, each in enumerate(queries)]
    rules = yaml.safe_load(Path(CHART, "alerts.yaml").read_text())
    rules["groups"].append({"name": "panels", "rules": records})
    scrape = {
        "job_name": "hub",
        "scheme": "https",
        "authorization": {"credentials": signed_in(hub, "prometheus", "tenantry:metrics").token},
        "tls_config": {"ca_file": "ca.crt"},
        "static_configs": [{"targets": [hub.address]}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [scrape],
    }
    (tmp_path / "ca.crt").write_text(hub.api.ca)
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def evaluated():
        prometheus.require_alive()
        with suppress(urllib3.exceptions.HTTPError, ValueError):
            groups = urllib3.request("GET", f"http://{address}/api/v1/rules").json()["data"][
                "groups"
            ]
            return {it["name"]: it for group in groups for it in group["rules"]}
        return {}

    with ExitStack() as stack:
        hub.run("cluster", "invite", lost := unique("lost"))
        stack.callback(hub.run, "cluster", "leave", lost, "--force")
        prometheus = start_program("prometheus", {"web.listen-address": address}, tmp_path)
        stack.callback(prometheus.kill)
        alerts = wait_for(
            "the alert", lambda: evaluated().get("TenantryClusterNotReady", {}).get("alerts")
        )
        assert f"The cluster {lost} is not Ready." in str(alerts)
        wait_for("every rule", lambda: {it["health"] for it in evaluated().values()} == {"ok"})
