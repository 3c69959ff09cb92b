# One namespace, named after the tenant, on every cluster.
apiVersion: tenantry.io/v1alpha1
kind: Tenant
metadata:
  name: search
spec:
  members:
    - {kind: Group, name: search-team, role: owner}
  quota:
    hard: {requests.cpu: 3, requests.memory: 6Gi, pods: 6}
