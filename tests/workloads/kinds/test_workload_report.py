import pytest

from workloads.kinds.workload_plan import JOB_FAILED, Allotment, WorkloadReport

ALLOTMENT = Allotment(cluster_uid="uid", sequence=7, version="v", replicas=1)


def stored(**status):
    document = {"metadata": {"name": "batch.eu", "namespace": "team"}, "status": status}
    return WorkloadReport.from_document(document).status


def test_a_job_that_failed_under_format_1_reads_as_job_failed():
    status = stored(sequence=7, state="Failed", message="the Job has failed: backoff limit")
    assert status.job_failed(ALLOTMENT)
    assert status.document()["reason"] == JOB_FAILED
    assert not status.job_failed(ALLOTMENT.but(sequence=8))


@pytest.mark.parametrize(
    "status",
    [
        {"state": "Failed", "message": "cannot write Job/batch: forbidden"},
        {"state": "Progressing", "message": "the Job has failed: x"},
        {"state": "Failed", "reason": "WebhookDenied", "message": "the Job has failed: x"},
    ],
)
def test_no_other_report_is_taken_for_a_failed_job(status):
    assert not stored(sequence=7, **status).job_failed(ALLOTMENT)


def test_the_reason_alone_marks_a_failed_job():
    assert stored(sequence=7, state="Failed", reason=JOB_FAILED, message="x").job_failed(ALLOTMENT)
