groups:
  - name: tenantry
    rules:
      - alert: TenantryDown
        expr: absent(tenantry_replicas > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No hub replica is live. Members keep enforcing, but nothing changes or fails over.
      - alert: TenantryApiErrors
        expr: sum(rate(tenantry_api_requests_total{code=~"5.."}[5m])) / sum(rate(tenantry_api_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of API requests fail. Look at etcd first.
      - alert: TenantryEtcdFillingUp
        expr: max(tenantry_etcd_bytes{measure="in_use"}) / min(tenantry_etcd_bytes{measure="quota"}) > 0.6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 60% of etcd's quota is in use. At 75% the hub refuses new objects.
      - alert: TenantryEtcdNearlyFull
        expr: max(tenantry_etcd_bytes{measure="in_use"}) / min(tenantry_etcd_bytes{measure="quota"}) > 0.75
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The hub refuses new objects. Delete some, or give etcd a larger quota or disk.
      - alert: TenantryControllerFailing
        expr: sum by (controller) (increase(tenantry_controller_restarts_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.controller }} keeps failing. The hub's log has the traceback.
      - alert: TenantryClusterNotReady
        expr: max by (cluster) (tenantry_cluster_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cluster {{ $labels.cluster }} is not Ready.
      - alert: TenantryTenantNotReady
        expr: max by (tenant) (tenantry_tenant_ready) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The tenant {{ $labels.tenant }} is not Ready.
      - alert: TenantryQuota
        expr: max by (tenant, condition) (tenantry_quota_alarm{condition=~"QuotaOverBudget|QuotaStalled|QuotaTampered"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The tenant {{ $labels.tenant }} has the condition {{ $labels.condition }}.
      - alert: TenantryDriftKeepsReturning
        expr: sum by (cluster, kind) (increase(tenantry_drift_repairs_total[15m])) > 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something in {{ $labels.cluster }} keeps changing a {{ $labels.kind }} of the hub.
      - alert: TenantryBacklog
        expr: sum by (controller) (tenantry_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.controller }} is not keeping up.
      - alert: TenantryCertificateExpiring
        expr: min by (name) (tenantry_certificate_expiry_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.name }} certificate expires within 14 days.
      - alert: TenantryRestorePending
        expr: max(tenantry_restore_pending) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A restore awaits acceptance. Until then no change reaches a member, not even a revocation.
      - alert: TenantryKeyRotationUnfinished
        expr: max(tenantry_objects_under_old_keys) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Objects are still under an old encryption key. Does every replica have the new one?
      - alert: TenantryIsolationFailed
        expr: max(tenantry_isolation_tasks{phase="Failed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: An isolation could not be carried out or undone. Read the Failed IsolationTasks, and delete them when the pods are seen to.
