# Build it from manifests/Dockerfile.
image: tenantry:0.1.0
imagePullSecrets: []
nodeSelector: {}
tolerations: []

hub:
  enabled: true
  # More than one needs an external etcd.
  replicas: 1
  # The URL by which clients and agents reach the hub. The Service's own name if empty.
  externalURL: ""
  # A Secret with the files of `tenantry keys create`. Required.
  keysSecret: ""
  # Let the pod idle in place of serving, so that `tenantry restore` can fill its claim.
  restoring: false
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  service:
    # Whatever is in front of it must pass TLS through.
    type: ClusterIP
    annotations: {}
  tls:
    # A Secret with tls.crt and tls.key. If empty, the hub's own CA issues the certificate.
    secret: ""
    # Whether that Secret has a ca.crt, as it has not from a public issuer.
    hasCA: true
    # With a name here, cert-manager is asked to fill that Secret.
    issuerRef: {}
  etcd:
    # If empty, the hub runs a single etcd of its own on a claim: 3.5.16, which the image pins.
    endpoints: []
    # A Secret with ca.crt, tls.crt and tls.key, for an https endpoint.
    secret: ""
    size: 10Gi
    storageClassName: ""

# Install it in the member, in the namespace tenantry-system, with hub.enabled=false.
agent:
  enabled: false
  # A Secret whose key `kubeconfig` holds what `tenantry cluster invite` printed, for pull mode.
  invitationSecret: ""
  # Serve the webhooks for Rego and for quota. Without an invitation, the cluster must have joined already.
  webhook: false
  # More than one only without an invitation.
  replicas: 1
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 192Mi}

# Isolates pods. It is privileged. Install it in the member, in tenantry-system, with hub.enabled=false.
nodeAgent:
  enabled: false
  # The member's worker, in the hub or in its agent, must reach this on each node.
  port: 7444
  nodeSelector: {kubernetes.io/os: linux}
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 128Mi}

# These need the Prometheus operator.
monitoring:
  enabled: false
  # For the hub: a Secret whose key `token` has the role tenantry:metrics.
  tokenSecret: ""
