from admission.kinds.findings import PolicyReport
from federation.runtime.cache import FixedViews
from tenantry.doctor.diagnosis import Evidence, diagnose
from tenants.kinds.tenant import Tenant
from tests.builders import tenant


def failed(plan, failure, reason="Invalid"):
    document = {"metadata": {"name": PolicyReport.name_for(plan, "eu")}}
    return PolicyReport.from_document(document | {"status": {"failure": failure, "reason": reason}})


def problems(*resources):
    return diagnose(Evidence(FixedViews(resources), None))


def test_a_failed_report_is_a_symptom_of_a_constraint_but_not_again_of_a_policy():
    [problem] = problems(failed("no-latest", "refused"), failed("requiredlabels.owner", "refused"))
    assert problem.affected == ["requiredlabels/owner"]


def test_all_that_a_later_release_wrote_is_one_problem():
    document = tenant().document()
    document["spec"]["fromLater"] = True
    report = failed("requiredlabels.owner", 'PolicyPlan "it" has spec.new', "UnknownField")

    [problem] = problems(Tenant.from_document(document), report)

    assert problem.affected == ["tenant/team", "requiredlabels/owner"]
    assert "spec.fromLater" in problem.symptoms[0].message
    assert problem.cause.fix.startswith("upgrade")


def test_the_cause_follows_the_reason_whatever_the_message_says():
    misleading = 'admission webhook "a" denied the request, since the budget is spent'
    [problem] = problems(failed("requiredlabels.owner", misleading, "RegoWebhookMissing"))
    assert (str(problem.cause.link), problem.cause.place) == ("agent", "eu")


def test_a_suggested_command_names_the_object():
    [problem] = problems(failed("requiredlabels.owner", "refused"))
    assert problem.fix == "see `kubectl describe requiredlabels owner`"
