"""Reading the results of the checksum Jobs that verify the copied data of a WorkloadMove.

A WorkloadMove takes a Workload with volumes to another cluster. The workers of both clusters run
these Jobs and report the digests, which the hub compares. Each Job reads one PersistentVolumeClaim,
and leaves its SHA-256 as the pod's termination message.
"""

import re

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.objects import JOB, POD
from workloads.kinds.manifests import title
from workloads.kinds.workload_plan import WorkloadReportStatus
from workloads.member.writer import Writer
from workloads.plan.health import health_of
from workloads.plan.objects import CHECKED_CLAIM


def checked_claim(manifest: Document) -> str | None:
    """The claim that a checksum Job reads. None for any other object."""
    claim: str | None = lookup(manifest, ("metadata", "annotations", CHECKED_CLAIM))
    return claim


async def checksum_report(writer: Writer, jobs: dict[str, Document]) -> WorkloadReportStatus:
    """`jobs` has the wanted Job for each claim."""
    digests, report = {}, WorkloadReportStatus(applied=True)
    for claim, job in jobs.items():
        live = writer.live(job)
        if live is None or health_of(JOB.kind, live, 1).state not in ("Finished", "Failed"):
            message = f"waiting for {title(job)}, which reads {claim}"
            return report.but(reason="AwaitingChecksum", subject=claim, message=message)
        termination = await _terminated_state(writer, live)
        output = termination.get("message", "").strip()
        if termination.get("exitCode") != 0 or not re.fullmatch("[0-9a-f]{64}", output):
            message = f"{claim} gave no digest: {output or 'its Job said nothing'}"
            failed = report.but(state="Failed", reason="ChecksumFailed")
            return failed.but(subject=claim, message=message)
        digests[claim] = output
    return report.but(state="Ready", reason="Ready", digests=digests)


async def _terminated_state(writer: Writer, job: Document) -> Document:
    query = {"labelSelector": f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"}
    pods, _ = await writer.applier.client.list(POD.path("", writer.namespace), query)
    for pod in pods:
        for container in pod["status"].get("containerStatuses", ()):
            if container["name"] == "checksum":
                return lookup(container, ("state", "terminated")) or {}
    return {}
