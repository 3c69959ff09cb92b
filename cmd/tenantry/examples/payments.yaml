# Two namespaces on the production clusters, with twice as much of the budget in eu-1.
apiVersion: tenantry.io/v1alpha1
kind: Tenant
metadata:
  name: payments
spec:
  clusters:
    selector:
      matchLabels: {env: prod}
  namespaces:
    - payments-batch
    - name: payments
      labels: {tier: critical}
  members:
    - {kind: Group, name: payments-leads, role: owner}
    - {kind: Group, name: payments-devs, role: viewer}
    - {kind: Group, name: payments-devs, role: editor, namespaces: [payments-batch]}
    - {kind: ServiceAccount, name: deployer, namespace: ci, role: editor}
  quota:
    hard: {requests.cpu: 24, requests.memory: 48Gi, pods: 120}
    clusters:
      - {name: eu-1, weight: 2}
  limits:
    - type: Container
      defaultRequest: {cpu: 250m, memory: 256Mi}
      max: {memory: 8Gi}
  network:
    ingress:
      - {namespace: ingress-nginx, ports: [{port: 8443}]}
    egress:
      - {cidr: 203.0.113.0/24, ports: [{port: 443}]}
  isolation:
    podSecurity: restricted
  overrides:
    - clusters: {names: [us-1]}
      network:
        egress:
          - {cidr: 198.51.100.0/24, ports: [{port: 443}]}
