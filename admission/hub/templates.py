"""The hub controller that marks each ConstraintTemplate as created, as Gatekeeper does.

The API serves a template's kind of constraint as soon as the template is stored. So there is
nothing to wait for, but tools that were written for Gatekeeper wait on this status.
"""

from admission.kinds.template import ConstraintTemplate
from federation.model.conditions import Finding
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.status import StatusWriter
from federation.store.store import Store


def template_controller(store: Store, recorder: EventRecorder) -> Controller:
    async def reconcile(name: str) -> None:
        if template := store.view(ConstraintTemplate).get(name):
            served = Finding("Served", True, "Served")
            status = template.status.with_findings([served], template.metadata.generation)
            await StatusWriter(store, recorder).write(template, status.but(created=True))

    return Controller("policy-templates", reconcile, store, workers=1).watches(ConstraintTemplate)
