"""The subcommands of `tenantry`, and the translation of errors into one line and an exit status."""

import os
import sys
from typing import Literal

from cyclopts import App, CycloptsError, Parameter

from federation.errors import TenantryError, UsageError
from tenantry.commands import (
    agent,
    audit,
    backup,
    cluster,
    dashboard,
    demo,
    doctor,
    importing,
    isolation,
    kubeconfig,
    node_agent,
    policy,
    render,
    rollout,
    serve,
    testbed,
    usage,
    verify,
    workload,
)


def _version() -> str:
    from importlib.metadata import version

    return version("tenantry")


app = App(
    name="tenantry",
    help="One Tenant, one budget, many Kubernetes clusters.\n\nExample: `tenantry demo`",
    version=_version,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
app.command(serve.serve)
app.command(agent.agent)
app.command(node_agent.node_agent)
app.command(cluster.app)
app.command(kubeconfig.kubeconfig)
app.command(dashboard.dashboard)
app.command(doctor.doctor)
app.command(importing.import_, name="import")
app.command(usage.usage)
app.command(render.render)
app.command(policy.app)
app.command(rollout.app)
app.command(workload.explain)
app.command(workload.app)
app.command(isolation.app)
app.command(verify.verify)
app.command(audit.app)
app.command(backup.backup)
app.command(backup.restore)
app.command(backup.keys)
app.command(demo.demo)
app.command(testbed.app)


@app.command
def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the script that completes commands and flags in a shell.

    Example: `source <(tenantry completion bash)`
    """
    print(app.generate_completion(shell=shell))


def run() -> None:
    # gRPC would otherwise write its own, unstructured lines to standard error.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        app(exit_on_error=False, print_error=False)
    except (CycloptsError, UsageError) as error:
        _fail(error, status=2)
    except BrokenPipeError:
        os._exit(141)  # As if killed by SIGPIPE, and without flushing the closed pipe.
    except (TenantryError, OSError) as error:
        _fail(error, status=1)
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(error: Exception, status: int) -> None:
    message = str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror.lower()}"
    print("error:", *message.split(), file=sys.stderr)
    sys.exit(status)
