"""What the tests of the API's limits have in common."""

import orjson

from bench import shapes
from e2e.harness import manifest, person, signed_in, unique
from tenants.kinds.tenant import Tenant
from workloads.kinds.workload import Workload


def new_tenant(hub):
    """Its name, and the API as its owner."""
    name = unique("limits")
    hub.api.create(Tenant.kind.path(), manifest(name, members=[person(name, "owner")]))
    return name, signed_in(hub, name)


def workloads(tenant, name=""):
    return Workload.kind.path(name, tenant)


def renamed(document, tenant, name):
    """One of the benchmark's shapes, for another tenant and under another name."""
    text = orjson.dumps(document).decode()
    return orjson.loads(
        text.replace(f'"{shapes.TENANT}"', f'"{tenant}"').replace(shapes.NAME, name)
    )
