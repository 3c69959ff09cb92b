"""Prints what `tenantry doctor` found: the state of each link, the leftovers, and the problems.

A link is one component in the chain from the hub's API to an object in a member cluster. A problem
is one cause with its symptoms, the unhealthy objects. Leftovers are namespaces in members that
carry a tenant's label, but that no tenant uses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from federation.errors import some
from federation.model.base import Document
from tenantry.client import printing
from tenantry.doctor.chain import Link, Problem
from tenantry.doctor.leftovers import NEXT_STEPS, Leftovers

_MAX_SYMPTOMS_SHOWN = 5


@dataclass(frozen=True)
class Findings:
    problems: Sequence[Problem]
    unseen: Sequence[Link] = ()
    """The links that the user may not see."""
    leftovers: Leftovers = field(default_factory=lambda: Leftovers([]))
    store_size: str = ""
    """How full the hub's etcd is, in words. Empty if that is not known."""


def show(findings: Findings, style: printing.Style) -> None:
    chain = _link_states(findings.problems, findings.unseen)
    if style == "table":
        _print_as_text(chain, findings)
        return
    leftovers = findings.leftovers
    document = {
        "chain": chain,
        "problems": [*map(_problem_document, findings.problems)],
        "leftBehind": [
            {"cluster": cluster, **entry.document(), "nextStep": NEXT_STEPS[entry.reason]}
            for cluster, entry in leftovers.by_cluster
        ],
        "leftBehindNotListed": leftovers.not_listed,
    }
    size = {"storeSize": findings.store_size} if findings.store_size else {}
    printing.print_data(document | size, style)


def _link_states(problems: Sequence[Problem], unseen: Sequence[Link]) -> dict[str, str]:
    broken = {problem.cause.link for problem in problems}
    if problems and problems[0].stops_everything:
        unseen = [link for link in Link if link > problems[0].cause.link]
    return {
        str(link): "BROKEN" if link in broken else "unknown" if link in unseen else "ok"
        for link in Link
    }


def _problem_document(problem: Problem) -> Document:
    cause = problem.cause
    symptoms = [{"subject": found.subject, "message": found.message} for found in problem.symptoms]
    return {
        "link": str(cause.link),
        "place": cause.place,
        "cause": cause.what,
        "fix": problem.fix,
        "affects": problem.affected,
        "symptoms": symptoms,
    }


def _print_leftovers(leftovers: Leftovers) -> None:
    print("\nLeft behind:")
    rows = []
    for cluster, entry in leftovers.by_cluster:
        granting = ", ".join(entry.still_granting) or "-"
        rows.append([cluster, entry.namespace, entry.tenant, entry.reason, granting])
    printing.print_table(["CLUSTER", "NAMESPACE", "TENANT", "REASON", "STILL GRANTING"], rows)
    if leftovers.not_listed:
        command = "kubectl get namespaces -l tenant-id -L tenant-id,tenantry.io/left-behind"
        print(f"and {leftovers.not_listed} more, which `{command}` shows in a member")
    for reason in sorted({entry.reason for _, entry in leftovers.by_cluster}):
        print(f"   {reason}: {NEXT_STEPS[reason]}")


def _print_as_text(chain: dict[str, str], findings: Findings) -> None:
    problems, etcd = findings.problems, str(Link.ETCD)
    if findings.store_size and chain[etcd] == "ok":
        chain = chain | {etcd: f"ok ({findings.store_size})"}
    printing.print_table(["LINK", "STATE"], [*chain.items()])
    if findings.leftovers.by_cluster:
        _print_leftovers(findings.leftovers)
    for number, problem in enumerate(problems, start=1):
        cause, symptoms = problem.cause, problem.symptoms
        where = f"{cause.link}, {cause.place}" if cause.place else str(cause.link)
        print(f"\n{number}. {where}: {cause.what}")
        print(f"   Affects: {some(problem.affected, 10) or 'nothing yet'}")
        for symptom in symptoms[:_MAX_SYMPTOMS_SHOWN]:
            print(f"     {symptom.subject}: {' '.join(symptom.message.split())}")
        if len(symptoms) > _MAX_SYMPTOMS_SHOWN:
            print(f"     and {len(symptoms) - _MAX_SYMPTOMS_SHOWN} more, which -o yaml lists")
        print(f"   Fix: {problem.fix}")
    if not problems:
        scope = " in what you may see" if "unknown" in chain.values() else ""
        print(f"\nNothing is wrong{scope}.")
