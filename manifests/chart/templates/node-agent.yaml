{{- with .Values.nodeAgent }}
{{- if .enabled }}
{{- $labels := include "tenantry.labels" (list $.Release.Name "node-agent") }}
{{- if ne $.Release.Namespace "tenantry-system" }}
{{- fail "the node agent must be installed in the namespace tenantry-system" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: tenantry-node-agent}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-node-agent}
rules:
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenantry-node-agent}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [tenantry-node-agent], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata: {name: tenantry-node-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: tenantry-node-agent}
subjects: [{kind: ServiceAccount, name: tenantry-node-agent, namespace: tenantry-system}]
{{- end }}
---
# RBAC cannot say "its own". Without this, one node could speak for another, or for the webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantry-node-agent}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [leases]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:tenantry-system:tenantry-node-agent'
  validations:
    - expression: >-
        object.metadata.name ==
        'tenantry-node.' + request.userInfo.extra['authentication.kubernetes.io/node-name'][0]
      message: a node agent may write only the Lease of its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantry-node-agent}
spec:
  policyName: tenantry-node-agent
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: tenantry-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $.Release.Name }}-node-agent
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: tenantry-node-agent
      hostNetwork: true
      hostPID: true
      enableServiceLinks: false
      priorityClassName: system-node-critical
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: [{operator: Exists}]
      containers:
        - name: node-agent
          image: {{ $.Values.image | quote }}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          args:
            - node-agent
            - --node-name=$(NODE)
            - --port={{ .port }}
            - --state-dir=/host/state
            - --cgroup-root=/host/cgroup
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson .resources }}
          volumeMounts:
            - {name: state, mountPath: /host/state}
            - {name: cgroup, mountPath: /host/cgroup}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: state, hostPath: {path: /var/lib/tenantry-node, type: DirectoryOrCreate}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: scratch, emptyDir: {medium: Memory}}
{{- end }}
{{- end }}
