{{- with .Values.agent }}
{{- if .enabled }}
{{- $labels := include "tenantry.labels" (list $.Release.Name "agent") }}
{{- if ne $.Release.Namespace "tenantry-system" }}
{{- fail "the agent must be installed in the namespace tenantry-system" }}
{{- end }}
{{- if not (or .invitationSecret .webhook) }}
{{- fail "give agent.invitationSecret (see `tenantry cluster invite`), agent.webhook, or both" }}
{{- end }}
{{- if .invitationSecret }}
{{- if gt (int .replicas) 1 }}
{{- fail "agent.replicas: a cluster has one pull agent; install the webhook as a second release" }}
{{- end }}
{{- range splitList "\n---\n" ($.Files.Get "member-rbac.yaml") | rest }}
---
{{ . }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-agent
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .replicas }}
  strategy: {type: {{ if .invitationSecret }}Recreate{{ else }}RollingUpdate{{ end }}}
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
            {{- if .invitationSecret }}
            - --hub-kubeconfig=/invitation/kubeconfig
            {{- end }}
            {{- if .webhook }}
            - --webhook-url=https://{{ $.Release.Name }}-webhook.tenantry-system.svc
            - --webhook-listen=0.0.0.0:7443
            {{- end }}
            - --listen=0.0.0.0:7080
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports: [{name: http, containerPort: 7080}]
          livenessProbe:
            httpGet: {path: /livez, port: http}
            initialDelaySeconds: 20
            timeoutSeconds: 10
          {{- if .webhook }}
          readinessProbe:
            httpGet: {path: /readyz, port: 7443, scheme: HTTPS}
            periodSeconds: 2
          {{- end }}
          resources: {{ toJson .resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- if .invitationSecret }}
            - {name: invitation, mountPath: /invitation, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {medium: Memory}}
        {{- if .invitationSecret }}
        - {name: invitation, secret: {secretName: {{ quote .invitationSecret }}}}
        {{- end }}
{{- if .webhook }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-webhook
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: 7443}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-webhook
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
