"""`tenantry policy`: the CLI commands that convert, test and preview admission policies.

The hub distributes two sorts of policy to member clusters: its own AdmissionPolicies, which are
written in CEL, and Gatekeeper's constraints with their templates.
"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Files, Output
from tenantry.commands.values import seconds

app = App(name="policy", help="Port, test and try out admission policies.")


@app.command(name="import")
def import_(
    files: Annotated[list[Path], Parameter(allow_leading_hyphen=True)],
    /,
    *,
    whole_cluster: bool = False,
) -> None:
    """Print Kyverno policies and ValidatingAdmissionPolicies as AdmissionPolicies. Needs no hub.

    A rule that cannot be ported faithfully is named on standard error, and the status is then 1.

    Example: `tenantry policy import kyverno/*.yaml > policies.yaml`

    Parameters
    ----------
    files
        The policies, with the bindings and parameters that they need. - is standard input.
    whole_cluster
        Apply to whole clusters, as the originals did, and not only to tenants' namespaces.
    """
    from tenantry.client import policies

    policies.print_imported(files, whole_cluster=whole_cluster)


@app.command(name="test")
async def run_tests(
    paths: list[Path], /, *, output: Output = "table", rego: bool = False, strict: bool = False
) -> None:
    """Run Gatekeeper's suite.yaml and Kyverno's kyverno-test.yaml files. Needs no hub.

    The table lists only what did not pass.

    Example: `tenantry policy test policies/`

    Parameters
    ----------
    paths
        Such files, or directories in which to look for them.
    rego
        Run a template's Rego even where it has CEL.
    strict
        Fail on unsupported cases too.
    """
    from admission.suites.runner import run_suites
    from tenantry.client import policies

    policies.print_results(await run_suites(paths, prefer_rego=rego), output, strict=strict)


@app.command
async def preview(
    *, filename: Files, output: Output = "table", timeout: str = "10m", hub: HubAccess = AS_KUBECTL
) -> None:
    """List what in the fleet the policies in a file would refuse. Changes nothing in any cluster.

    It lists the first 20 violations of a policy on each cluster, with exact totals.

    Example: `tenantry policy preview -f require-labels.yaml`

    Parameters
    ----------
    filename
        AdmissionPolicies, or constraints with any templates that the hub lacks. May be repeated.
    timeout
        How long to wait for the clusters.
    """
    from tenantry.client import policy_preview
    from tenantry.client.printing import waiting_for_clusters

    async with hub.client() as client, waiting_for_clusters(seconds("--timeout", timeout)):
        audits = await policy_preview.audit_fleet(client, filename)
    policy_preview.show(audits, output)
