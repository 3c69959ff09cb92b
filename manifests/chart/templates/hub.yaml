{{- with .Values.hub }}
{{- if .enabled }}
{{- $labels := include "tenantry.labels" (list $.Release.Name "hub") }}
{{- $host := include "tenantry.serviceHost" $ }}
{{- if and (gt (int .replicas) 1) (not .etcd.endpoints) }}
{{- fail "hub.replicas: more than one needs hub.etcd.endpoints" }}
{{- end }}
{{- if and .etcd.secret (not .etcd.endpoints) }}
{{- fail "hub.etcd.secret needs hub.etcd.endpoints" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $.Release.Name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .replicas }}
  serviceName: {{ $.Release.Name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "tenantry.pod" $ | nindent 6 }}
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: hub
          {{- include "tenantry.container" $ | nindent 10 }}
          {{- if .restoring }}
          command: [sleep, infinity]
          {{- else }}
          args:
            - serve
            - --data-dir=/data/hub
            - --keys-dir=/keys
            - --listen=0.0.0.0:7443
            - {{ printf "--external-url=%s" (.externalURL | default (printf "https://%s" $host)) | quote }}
            {{- if .tls.secret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- if .tls.hasCA }}
            - --tls-ca=/tls/ca.crt
            {{- end }}
            {{- else }}
            - --tls-name={{ $host }}
            {{- end }}
            {{- if .etcd.endpoints }}
            - {{ printf "--etcd=%s" (join "," .etcd.endpoints) | quote }}
            {{- end }}
            {{- if .etcd.secret }}
            - --etcd-ca=/etcd-tls/ca.crt
            - --etcd-cert=/etcd-tls/tls.crt
            - --etcd-key=/etcd-tls/tls.key
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports: [{name: https, containerPort: 7443}]
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          readinessProbe:
            # While etcd is full, the hub must stay reachable for deletions and backups.
            httpGet: {path: "/readyz?exclude=etcd-space", port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- end }}
          resources: {{ toJson .resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            - {name: keys, mountPath: /keys, readOnly: true}
            {{- if .tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .etcd.secret }}
            - {name: etcd-tls, mountPath: /etcd-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {medium: Memory}}
        - name: keys
          secret: {secretName: {{ required "hub.keysSecret is required; see `tenantry keys create`" .keysSecret | quote }}}
        {{- if .tls.secret }}
        - {name: tls, secret: {secretName: {{ quote .tls.secret }}}}
        {{- end }}
        {{- if .etcd.secret }}
        - {name: etcd-tls, secret: {secretName: {{ quote .etcd.secret }}}}
        {{- end }}
        {{- if .etcd.endpoints }}
        - {name: data, emptyDir: {}}
        {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .etcd.size }}}}
        {{- with .etcd.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson .service.annotations }}
spec:
  type: {{ .service.type }}
  selector: {{- $labels | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- if .tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $.Release.Name }}
spec:
  secretName: {{ required "hub.tls.issuerRef needs hub.tls.secret" .tls.secret | quote }}
  issuerRef: {{ toJson .tls.issuerRef }}
  dnsNames:
    {{- if .externalURL }}
    - {{ (urlParse .externalURL).hostname | quote }}
    {{- end }}
    {{- if or .tls.hasCA (not .externalURL) }}
    - {{ $host }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
