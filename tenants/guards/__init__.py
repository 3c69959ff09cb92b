"""Guards: the ValidatingAdmissionPolicies that Tenantry installs in each member cluster.

They enforce the tenant rules that RBAC, quotas, NetworkPolicies and Pod Security cannot express.
One set serves all tenants, because each guard reads a tenant's settings from annotations on the
namespace of the request. This package only builds the objects, and does no I/O.
"""
