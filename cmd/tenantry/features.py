"""The one list of what the hub does."""

from tenants.feature import TENANTS

FEATURES = (TENANTS,)

MEMBER_RULES = [rule for feature in FEATURES for rule in feature.member_rules]
