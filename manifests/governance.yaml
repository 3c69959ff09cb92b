# Try it as it is, read `kubectl get isolations -A`, and then take dryRun out.
apiVersion: tenantry.io/v1alpha1
kind: GovernancePolicy
metadata:
  name: runaway-cpu
spec:
  dryRun: true
  match:
    slo: cpu-saturation
    severities: [Critical]
    when: violation.value >= 0.95
  actions:
    - {type: ThrottleCPU, cpu: 250m}
    - {type: IsolateNetwork, after: 5m}
    - {type: Destroy, after: 20m}
  release: {whenResolvedFor: 10m, ttl: 2h}
  budget: {maxIsolated: 20%, minHealthy: 2}
