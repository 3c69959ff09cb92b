"""The chain and its problems, as they are printed."""

from collections.abc import Sequence

from federation.errors import some
from federation.model.base import Document
from tenantry import printing
from tenantry.doctor.chain import Link, Problem

_MAX_SYMPTOMS = 5


def show(problems: Sequence[Problem], unseen: Sequence[Link], style: printing.Style) -> None:
    chain = _states(problems, unseen)
    if style == "table":
        _print(chain, problems)
    else:
        printing.print_data({"chain": chain, "problems": [*map(_document, problems)]}, style)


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
        scope = " in what you may see" if "unknown" in chain.values() else ""
        print(f"\nNothing is wrong{scope}.")
