{{- if and .Values.monitoring.enabled .Values.hub.enabled }}
{{- $tls := .Values.hub.tls }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {{- include "tenantry.labels" (list .Release.Name "hub") | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      honorLabels: true
      authorization:
        credentials:
          name: {{ required "monitoring.tokenSecret is required" .Values.monitoring.tokenSecret | quote }}
          key: token
      tlsConfig:
        {{- if and $tls.secret .Values.hub.externalURL }}
        serverName: {{ (urlParse .Values.hub.externalURL).hostname | quote }}
        {{- else }}
        serverName: {{ include "tenantry.serviceHost" . }}
        {{- end }}
        {{- if or (not $tls.secret) $tls.hasCA }}
        ca:
          secret: {name: {{ $tls.secret | default .Values.hub.keysSecret | quote }}, key: ca.crt}
        {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- if and .Values.monitoring.enabled .Values.agent.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-agent
spec:
  selector:
    matchLabels: {{- include "tenantry.labels" (list .Release.Name "agent") | nindent 6 }}
  podMetricsEndpoints: [{port: http}]
{{- end }}
