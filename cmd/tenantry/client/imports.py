"""What `tenantry import` does: it reads a cluster or a file, and writes nothing but proposals."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import yaml

from federation.errors import Invalid, TenantryError, quoted, some
from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.client import Client
from sync.kube.objects import NAMESPACE, name_of
from tenantry.client.files import documents_in
from tenants.importing import capsule, namespaces
from tenants.importing.capsule import CAPSULE_TENANT
from tenants.importing.proposal import Proposal

Drafts = Mapping[str, Callable[[], Proposal]]


async def from_namespaces(client: Client, label: str | None, cluster: str) -> Drafts:
    groups, notes = namespaces.grouped((await client.list(NAMESPACE.path()))[0], label)
    contents: dict[tuple[str, str], list[Document]] = {}
    for type_ in namespaces.TYPES:
        for each in (await client.list(type_.path()))[0]:
            contents.setdefault((type_.kind, each["metadata"]["namespace"]), []).append(each)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    return {
        it: partial(namespaces.propose, it, own, contents, cluster) for it, own in groups.items()
    }


async def from_capsule(client: Client, cluster: str) -> Drafts:
    if await client.find(f"/apis/{CAPSULE_TENANT.api_version}") is None:
        raise TenantryError(f"{client.server} does not serve {CAPSULE_TENANT.api_version}")
    return _of_capsule((await client.list(CAPSULE_TENANT.path()))[0], cluster)


def from_files(paths: Sequence[Path], cluster: str) -> Drafts:
    tenants = [each for path in paths for each in documents_in(path, [CAPSULE_TENANT.kind])]
    for each in tenants:
        if (version := each.get("apiVersion")) != CAPSULE_TENANT.api_version:
            raise TenantryError(f"this takes {CAPSULE_TENANT.api_version}, not {quoted(version)}")
        if not lookup(each, ("metadata", "name")):
            raise TenantryError("metadata.name: is required")
    return _of_capsule(tenants, cluster)


def publish(drafts: Drafts, directory: Path | None) -> None:
    """What was not carried over is at the top of each document, and on standard error."""
    if not drafts:
        raise TenantryError("there is nothing to propose")
    proposals = [each for title, draft in sorted(drafts.items()) if (each := _made(title, draft))]
    if twice := [name for name, count in Counter(it.name for it in proposals).items() if count > 1]:
        raise TenantryError(f"several tenants would be named {some(twice)}; relabel or rename them")
    files = {directory / f"{each.name}.yaml": each for each in proposals} if directory else {}
    if taken := [str(path) for path in files if path.exists()]:
        raise TenantryError(f"{some(taken)} would be overwritten; choose another --dir")
    for proposal in proposals:
        for note in proposal.notes:
            print(f"note: {proposal.name}: {note}", file=sys.stderr)
    for path, proposal in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_text(proposal), encoding="utf-8")
        print(path)
    if directory is None:
        print("---\n".join(map(_text, proposals)), end="")
    if failed := len(drafts) - len(proposals):
        raise TenantryError(f"{failed} of {len(drafts)} could not be made a Tenant")


def _of_capsule(tenants: Sequence[Document], cluster: str) -> Drafts:
    names = Counter(str(name_of(each)) for each in tenants)
    if twice := [name for name, count in names.items() if count > 1]:
        raise TenantryError(f"there is more than one Tenant named {some(twice)}")
    return {name_of(each): partial(capsule.propose, each, cluster) for each in tenants}


def _made(title: str, draft: Callable[[], Proposal]) -> Proposal | None:
    try:
        return draft()
    except (Invalid, ValueError) as error:
        cause = str(error)
    except (AttributeError, LookupError, TypeError) as error:
        cause = f"it does not fit its own schema ({error!r})"
    print(f"refused {title}: {cause}", file=sys.stderr)
    return None


def _text(proposal: Proposal) -> str:
    # A note can hold a user's name, and with it anything that would end a comment.
    lines = ("".join(it if it.isprintable() else " " for it in note) for note in proposal.notes)
    return "".join(f"# {line}\n" for line in lines) + yaml.safe_dump(
        proposal.document, sort_keys=False
    )
