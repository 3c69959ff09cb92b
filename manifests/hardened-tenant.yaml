# A tenant that passes all 19 checks of the Kubernetes multi-tenancy benchmark:
#   tenantry verify hardened
apiVersion: tenantry.io/v1alpha1
kind: Tenant
metadata:
  name: hardened
spec:
  members:
    - {kind: Group, name: hardened-team, role: owner}
  quota:
    hard:
      requests.cpu: 12
      requests.memory: 24Gi
      requests.ephemeral-storage: 60Gi
      pods: 60
      services: 30
      services.nodeports: 0
      services.loadbalancers: 0
      replicationcontrollers: 0
      resourcequotas: 12
      secrets: 120
      configmaps: 120
      persistentvolumeclaims: 30
  isolation:
    podSecurity: restricted
    alwaysPullImages: true
    registries: [registry.example.com]
    storageClasses: [encrypted-ssd]
    accessModes: [ReadWriteOnce]
