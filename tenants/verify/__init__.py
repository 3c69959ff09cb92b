"""`tenantry verify`: checks that a tenant's boundary holds on a live member cluster.

The checks impersonate one of the tenant's users, and send dry runs that ought to be refused. They
run in the cluster's worker, or in the CLI when it is given the member's kubeconfig.
"""
