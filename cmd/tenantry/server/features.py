"""The features that the hub and the agents run. Each brings its kinds, controllers and rights."""

from admission.feature import ADMISSION
from governance.feature import GOVERNANCE
from tenants.feature import TENANTS
from workloads.feature import WORKLOADS

FEATURES = (TENANTS, WORKLOADS, ADMISSION, GOVERNANCE)

MEMBER_RULES = [rule for feature in FEATURES for rule in feature.member_rules]
"""The RBAC rules that the hub's service account needs in a member cluster."""
