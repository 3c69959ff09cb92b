{{- with .Values.agent }}
{{- if .enabled }}
{{- $labels := include "tenantry.labels" (list $.Release.Name "agent") }}
{{- if ne $.Release.Namespace "tenantry-system" }}
{{- fail "the agent must be installed in the namespace tenantry-system" }}
{{- end }}
{{- range splitList "\n---\n" ($.Files.Get "member-rbac.yaml") | rest }}
---
{{ . }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-agent
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "tenantry.pod" $ | nindent 6 }}
      serviceAccountName: tenantry-hub
      automountServiceAccountToken: true
      containers:
        - name: agent
          {{- include "tenantry.container" $ | nindent 10 }}
          args:
            - agent
            - --hub-kubeconfig=/invitation/kubeconfig
            - --listen=0.0.0.0:7080
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports: [{name: http, containerPort: 7080}]
          livenessProbe:
            httpGet: {path: /livez, port: http}
            initialDelaySeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: invitation, mountPath: /invitation, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {medium: Memory}}
        - name: invitation
          secret: {secretName: {{ required "agent.invitationSecret is required; see `tenantry cluster invite`" .invitationSecret | quote }}}
{{- end }}
{{- end }}
