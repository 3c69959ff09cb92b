"""The one list of what the hub does."""

from admission.feature import ADMISSION
from governance.feature import GOVERNANCE
from tenants.feature import TENANTS
from workloads.feature import WORKLOADS

FEATURES = (TENANTS, WORKLOADS, ADMISSION, GOVERNANCE)

MEMBER_RULES = [rule for feature in FEATURES for rule in feature.member_rules]
