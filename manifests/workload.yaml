# Six replicas for the tenant search, on at least two of its clusters:
#   tenantry explain workload -f workload.yaml
apiVersion: tenantry.io/v1alpha1
kind: Workload
metadata:
  name: indexer
  namespace: search
spec:
  placement:
    spread: {minClusters: 2}
    failover: {after: 1m}
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: indexer}
      spec:
        replicas: 6
        selector: {matchLabels: {app: indexer}}
        template:
          metadata: {labels: {app: indexer}}
          spec:
            containers:
              - name: indexer
                image: registry.example.com/indexer:1
                resources:
                  requests: {cpu: 250m, memory: 256Mi}
    - apiVersion: v1
      kind: Service
      metadata: {name: indexer}
      spec:
        selector: {app: indexer}
        ports: [{port: 80}]
