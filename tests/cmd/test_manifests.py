from pathlib import Path

import pytest
import yaml

from federation.model.validation import validated
from sync.lifecycle.enrolment import account_objects
from tenantry.server.features import MEMBER_RULES
from tenants.kinds.tenant import Tenant

MANIFESTS = Path(__file__).parents[2] / "manifests"


def test_the_published_rights_are_those_that_join_grants():
    published = list(yaml.safe_load_all((MANIFESTS / "chart" / "member-rbac.yaml").read_text()))
    assert published == [document for _, document in account_objects(MEMBER_RULES)]


@pytest.mark.parametrize("name", ["payments", "search"])
def test_the_examples_are_valid(name):
    document = yaml.safe_load((MANIFESTS / "examples" / f"{name}.yaml").read_text())
    assert validated(Tenant, document).name == name
