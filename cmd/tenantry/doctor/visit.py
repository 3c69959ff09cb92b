"""Asking the hub what it knows, and saying what that means."""

import asyncio
from collections.abc import Sequence

from admission.kinds.findings import PolicyReport
from admission.kinds.policy import AdmissionPolicy
from federation import vitals
from federation.errors import TenantryError, quoted, some, suggestion
from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.model.base import Document
from federation.model.resource import Resource
from federation.model.views import FixedViews
from governance.kinds.task import IsolationTask
from sync.client import Client, Refused, RemoteError
from sync.joining import identify_hub
from tenantry import printing
from tenantry.doctor.chain import Cause, Link, Problem
from tenantry.doctor.diagnosis import Evidence, diagnose
from tenants.kinds.tenant import Tenant
from tenants.kinds.workload import Workload

_SUBJECTS = (Cluster, Tenant, Workload, AdmissionPolicy, IsolationTask)
_MAX_SYMPTOMS = 5


async def visit(
    client: Client, words: Sequence[str], tenant: str | None, style: printing.Style
) -> int:
    """Returns how many problems there are."""
    wanted = _parsed(words, tenant)
    try:
        await identify_hub(client)
        evidence = await _gather(client)
    except RemoteError as error:
        problems, unseen = [Problem(_of_the_api(error), stops_everything=True)], []
    else:
        only = _found(evidence.views, *wanted, tenant) if wanted else None
        problems = diagnose(evidence, only)
        unseen = [] if evidence.vitals else [Link.ETCD, Link.SHARD_OWNER]
    chain = _states(problems, unseen)
    if style == "table":
        _print(chain, problems)
    else:
        printing.print_data({"chain": chain, "problems": [*map(_document, problems)]}, style)
    return len(problems)


async def _gather(client: Client) -> Evidence:
    """From the hub's cache, which answers without etcd. What the user may not see is left out."""

    async def read(path: str) -> Document:
        try:
            return await client.get(path, {"resourceVersion": "0"})
        except Refused as error:
            if error.code != 403:
                raise
            return {}

    models: list[type[Resource]] = [*_SUBJECTS, PolicyReport, Restoration]
    own, *lists = await asyncio.gather(read(vitals.PATH), *(read(it.kind.path()) for it in models))
    found = zip(models, lists, strict=True)
    views = FixedViews(
        model.from_document(it) for model, each in found for it in each.get("items", ())
    )
    return Evidence(views, vitals.Vitals.model_validate(own) if own else None)


def _parsed(words: Sequence[str], tenant: str | None) -> tuple[type[Resource], str] | None:
    if not words and not tenant:
        return None
    kind, _, name = "/".join(words or ["tenant", str(tenant)]).lower().partition("/")
    known = {
        word: model
        for model in _SUBJECTS
        for word in (model.kind.name.lower(), model.kind.plural, *model.kind.short_names)
    }
    if kind not in known or not name:
        kinds = ", ".join(each.kind.name.lower() for each in _SUBJECTS)
        raise TenantryError(f"give KIND NAME, where KIND is one of {kinds}")
    return known[kind], name


def _found(views: FixedViews, model: type[Resource], name: str, tenant: str | None) -> Resource:
    candidates = [it for it in views.view(model).list() if tenant in (None, it.tenant)]
    match [each for each in candidates if each.name == name]:
        case [one]:
            return one
        case []:
            hint = suggestion(name, (each.name for each in candidates))
            raise TenantryError(f"you can see no {model.kind.name} {quoted(name)}{hint}")
        case several:
            raise TenantryError(
                f"{some([it.tenant for it in several])} each have one; choose with -n"
            )


def _of_the_api(error: RemoteError) -> Cause:
    fix = "see that `tenantry serve` runs there, and that the kubeconfig has its address and its CA"
    if isinstance(error, Refused) and error.code == 401:
        fix = "get a new token: an admin runs `tenantry kubeconfig --user NAME`"
    return Cause(Link.API, "", str(error), fix)


def _states(problems: Sequence[Problem], unseen: Sequence[Link]) -> dict[str, str]:
    broken = {each.cause.link for each in problems}
    if problems and problems[0].stops_everything:
        unseen = [link for link in Link if link > problems[0].cause.link]
    return {
        str(link): "BROKEN" if link in broken else "unknown" if link in unseen else "ok"
        for link in Link
    }


def _document(problem: Problem) -> Document:
    cause = problem.cause
    return {
        "link": str(cause.link),
        "place": cause.place,
        "cause": cause.what,
        "fix": cause.fix,
        "affects": problem.affected,
        "symptoms": [{"subject": it.subject, "message": it.message} for it in problem.symptoms],
    }


def _print(chain: dict[str, str], problems: Sequence[Problem]) -> None:
    printing.print_table(["LINK", "STATE"], [*chain.items()])
    for number, problem in enumerate(problems, start=1):
        cause, symptoms = problem.cause, problem.symptoms
        print(
            f"\n{number}. {', '.join(filter(None, [str(cause.link), cause.place]))}: {cause.what}"
        )
        print(f"   Affects: {some(problem.affected, 10) or 'nothing yet'}")
        for each in symptoms[:_MAX_SYMPTOMS]:
            print(f"     {each.subject}: {' '.join(each.message.split())}")
        if len(symptoms) > _MAX_SYMPTOMS:
            print(f"     and {len(symptoms) - _MAX_SYMPTOMS} more, which -o yaml lists")
        print(f"   Fix: {cause.fix}")
    if not problems:
        print("\nNothing is wrong.")
