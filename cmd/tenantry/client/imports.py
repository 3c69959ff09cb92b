"""`tenantry import`: proposes Tenants for a cluster's namespaces, or for Capsule's Tenants.

It only reads the cluster or the files. A proposal is a Tenant manifest, with notes on what could
not be carried over. The proposals go to standard output or to a directory.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import yaml

from federation.errors import Invalid, TenantryError, quoted, some
from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.client import Client
from sync.kube.objects import NAMESPACE, name_of
from tenantry.client.files import documents_in_all
from tenants.importing import capsule, namespaces
from tenants.importing.capsule import CAPSULE_TENANT
from tenants.importing.proposal import Proposal

Drafts = Mapping[str, Callable[[], Proposal]]
"""For each tenant, the function that makes its proposal. One that fails does not stop the rest."""


async def from_namespaces(client: Client, label: str | None, cluster: str) -> Drafts:
    groups, notes = namespaces.group_namespaces((await client.list(NAMESPACE.path()))[0], label)
    contents: dict[tuple[str, str], list[Document]] = {}
    for type_ in namespaces.TYPES:
        for found in (await client.list(type_.path()))[0]:
            contents.setdefault((type_.kind, found["metadata"]["namespace"]), []).append(found)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    propose = partial(namespaces.propose, contents=contents, cluster=cluster)
    return {title: partial(propose, title, group) for title, group in groups.items()}


async def from_capsule(client: Client, cluster: str) -> Drafts:
    if await client.find(f"/apis/{CAPSULE_TENANT.api_version}") is None:
        raise TenantryError(f"{client.server} does not serve {CAPSULE_TENANT.api_version}")
    return _capsule_drafts((await client.list(CAPSULE_TENANT.path()))[0], cluster)


def from_files(paths: Sequence[Path], cluster: str) -> Drafts:
    tenants = documents_in_all(paths, [CAPSULE_TENANT.kind])
    for tenant in tenants:
        if (version := tenant.get("apiVersion")) != CAPSULE_TENANT.api_version:
            raise TenantryError(f"this takes {CAPSULE_TENANT.api_version}, not {quoted(version)}")
        if not lookup(tenant, ("metadata", "name")):
            raise TenantryError("metadata.name: is required")
    return _capsule_drafts(tenants, cluster)


def write_proposals(drafts: Drafts, directory: Path | None) -> None:
    """What was not carried over is noted at the top of each document, and on standard error."""
    if not drafts:
        raise TenantryError("there is nothing to propose")
    proposals = [*filter(None, (_try_draft(title, drafts[title]) for title in sorted(drafts)))]
    if twice := _duplicates(proposal.name for proposal in proposals):
        raise TenantryError(f"several tenants would be named {some(twice)}; relabel or rename them")
    files = {directory / f"{tenant.name}.yaml": tenant for tenant in proposals} if directory else {}
    if taken := [str(path) for path in files if path.exists()]:
        raise TenantryError(f"{some(taken)} would be overwritten; choose another --dir")
    for proposal in proposals:
        for note in proposal.notes:
            print(f"note: {proposal.name}: {note}", file=sys.stderr)
    for path, proposal in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_as_yaml(proposal), encoding="utf-8")
        print(path)
    if directory is None:
        print("---\n".join(map(_as_yaml, proposals)), end="")
    if failed := len(drafts) - len(proposals):
        raise TenantryError(f"{failed} of {len(drafts)} could not be made a Tenant")


def _capsule_drafts(tenants: Sequence[Document], cluster: str) -> Drafts:
    if twice := _duplicates(str(name_of(tenant)) for tenant in tenants):
        raise TenantryError(f"there is more than one Tenant named {some(twice)}")
    return {name_of(tenant): partial(capsule.propose, tenant, cluster) for tenant in tenants}


def _duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _try_draft(title: str, draft: Callable[[], Proposal]) -> Proposal | None:
    try:
        return draft()
    except (Invalid, ValueError) as error:
        cause = str(error)
    except (AttributeError, LookupError, TypeError) as error:
        cause = f"it does not fit its own schema ({error!r})"
    print(f"refused {title}: {cause}", file=sys.stderr)
    return None


def _as_yaml(proposal: Proposal) -> str:
    # A note can quote a user's name, which could hold a line break and so end the comment.
    lines = ("".join(c if c.isprintable() else " " for c in note) for note in proposal.notes)
    comments = "".join(f"# {line}\n" for line in lines)
    return comments + yaml.safe_dump(proposal.document, sort_keys=False)
