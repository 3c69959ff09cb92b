"""Comparing the verdicts of Tenantry's CEL evaluator with those of a real API server."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import orjson

from admission.kinds.native import MatchConstraints, Named, NativePolicy, Rule, Validation
from admission.plan.evaluator import Evaluator, Request
from federation.cel.text import substituted
from federation.model.base import Document, digest
from federation.model.resource import api_path
from sync.kube.errors import StatusError
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, NAMESPACE, ObjectType
from testbed.api import Api
from testbed.samples import definition
from testbed.waiting import wait_for

_CARRIER = ObjectType("bench.tenantry.io/v1", "Carrier", "carriers")
_CARRIED = {
    name: f"dyn(object).carried.{name}"
    for name in ("object", "oldObject", "request", "namespaceObject")
}


class Witness:
    """Each policy is installed twice, and only warns.

    One copy judges real requests. Many samples are not valid objects, or are updates, so the other
    copy reads the whole request out of a custom resource that carries it.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._installed: set[str] = set()
        self._is_live = False
        api.create(*definition(_CARRIER))

    def install(self, name: str, policy: NativePolicy, counts: Counter[str]) -> None:
        carried = policy.edited(lambda source: substituted(source, _CARRIED))
        try:
            self._put(_direct(name), policy)
            self._put(_carried(name), carried.but(match_constraints=_matching(_CARRIER.group)))
        except StatusError as error:
            print(f"  the member refuses {name}: {error}")
            counts["policies refused"] += 1
        else:
            self._installed.add(name)
            counts["policies accepted"] += 1

    def compare(
        self, name: str, policy: NativePolicy, requests: Sequence[Request], counts: Counter[str]
    ) -> None:
        self._await_effect()
        judge, for_any = Evaluator(policy), Evaluator(policy.but(match_constraints=_matching("*")))
        for request in requests if name in self._installed else ():
            carrier = _CARRIER.new({"name": "it"}, carried=request.roots)
            outcomes = {
                "carried": (
                    self._try(_CARRIER.path(), carrier, _carried(name))[1],
                    for_any.objections(request),
                )
            }
            if request.operation == "CREATE" and request.object:
                stored, warnings = self._try(
                    self._collection_for(request), request.object, _direct(name)
                )
                if stored:
                    namespace = self._api.find(
                        NAMESPACE.path(stored["metadata"].get("namespace") or "default")
                    )
                    asked = replace(
                        request,
                        object=stored,
                        namespace=namespace,
                        more={"userInfo": {"username": "admin"}},
                    )
                    outcomes["created"] = warnings, judge.objections(asked)
            for way, (theirs, ours) in outcomes.items():
                counts[f"{way} and {'equal' if bool(theirs) == bool(ours) else 'DIFFERENT'}"] += 1
                if bool(theirs) != bool(ours):
                    print(
                        f"  {name}, {way} {request.fields.get('name')}: there {theirs}, here {ours}"
                    )

    def clear(self) -> None:
        for type_ in (ADMISSION_BINDING, ADMISSION_POLICY):
            self._api.delete(type_.path())
        self._is_live = False

    def _put(self, name: str, policy: NativePolicy) -> None:
        own = Named(
            name="asked", expression=f"request.options.?fieldManager.orValue('') == '{name}'"
        )
        spec = policy.but(match_conditions=[own, *policy.match_conditions]).document()
        self._api.create(ADMISSION_POLICY.path(), ADMISSION_POLICY.new({"name": name}, spec=spec))
        binding = {"policyName": name, "validationActions": ["Warn"]}
        self._api.create(
            ADMISSION_BINDING.path(), ADMISSION_BINDING.new({"name": name}, spec=binding)
        )

    def _await_effect(self) -> None:
        if not self._is_live:
            name = f"last-{len(self._installed)}"
            never = NativePolicy(
                match_constraints=_matching(_CARRIER.group),
                validations=[Validation(expression="false")],
            )
            self._put(name, never)
            wait_for(
                "the policies",
                lambda: self._try(_CARRIER.path(), _CARRIER.new({"name": "it"}), name)[1],
                300,
            )
            self._is_live = True

    def _collection_for(self, request: Request) -> str:
        type_ = request.type
        namespace = request.fields.get("namespace", "default") if type_.namespaced else ""
        if namespace and not self._api.find(NAMESPACE.path(namespace)):
            with suppress(StatusError):
                self._api.create(NAMESPACE.path(), NAMESPACE.new({"name": namespace}))
        return api_path(type_.api_version, type_.plural, namespace=namespace)

    def _try(self, path: str, document: Document, name: str) -> tuple[Document | None, list[str]]:
        query = f"?dryRun=All&fieldManager={name}"
        answer = self._api.send(
            "POST", path + query, orjson.dumps(document), Content_Type="application/json"
        )
        warnings = [header[-150:] for header in answer.headers.getlist("Warning") if name in header]
        return orjson.loads(answer.data) if answer.status == 201 else None, warnings


def _direct(name: str) -> str:
    return f"direct-{digest(name)}"


def _carried(name: str) -> str:
    return f"carried-{digest(name)}"


def _matching(group: str) -> MatchConstraints:
    return MatchConstraints(
        resource_rules=[
            Rule(api_groups=[group], api_versions=["*"], operations=["*"], resources=["*/*"])
        ]
    )
