# The hub's account in a member, as `tenantry cluster join` creates it.
# It may bind any ClusterRole, which makes it as strong as a cluster admin.
apiVersion: v1
kind: Namespace
metadata:
  name: tenantry-system
  labels: {app.kubernetes.io/managed-by: tenantry}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantry-hub
  labels: {app.kubernetes.io/managed-by: tenantry}
rules:
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get, list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [services]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [namespaces]
  verbs: [get]
  resourceNames: [kube-system]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [get, delete]
  resourceNames: [tenantry-hub]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  verbs: [patch]
  resourceNames: [tenantry-hub]
- apiGroups: ['']
  resources: [namespaces]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: ['']
  resources: [resourcequotas]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: ['']
  resources: [limitranges]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [cilium.io]
  resources: [ciliumclusterwidenetworkpolicies]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: ['']
  resources: [resourcequotas, resourcequotas/status]
  verbs: [update]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  verbs: [list, watch, create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  verbs: [update, delete]
  resourceNames: [tenantry-quota]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  verbs: [list, watch, create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  verbs: [update, delete]
  resourceNames: [tenantry-quota]
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, patch]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get, patch]
- apiGroups: ['']
  resources: [replicationcontrollers]
  verbs: [get, patch]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [list, watch, bind]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [serviceaccounts]
  verbs: [list]
- apiGroups: ['']
  resources: [pods]
  verbs: [get, list, create, delete]
- apiGroups: ['']
  resources: [persistentvolumeclaims]
  verbs: [list, create]
- apiGroups: ['']
  resources: [services]
  verbs: [list, create]
- apiGroups: ['']
  resources: [users, groups, serviceaccounts]
  verbs: [impersonate]
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [secrets]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [services]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [persistentvolumeclaims]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies]
  verbs: [get, create, update, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  verbs: [get, create, update, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  verbs: [get, create, update, delete]
- apiGroups: ['*']
  resources: ['*']
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
  resourceNames: [tenantry-webhook]
- apiGroups: ['']
  resources: [secrets]
  verbs: [get]
  resourceNames: [tenantry-webhook]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [secrets]
  verbs: [get]
  resourceNames: [tenantry-node-authority]
- apiGroups: ['']
  resources: [secrets]
  verbs: [get, patch]
  resourceNames: [tenantry-node-agent]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenantry-hub
  labels: {app.kubernetes.io/managed-by: tenantry}
  namespace: tenantry-system
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantry-hub
  labels: {app.kubernetes.io/managed-by: tenantry}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-hub}
subjects:
- {kind: ServiceAccount, name: tenantry-hub, namespace: tenantry-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenantry-hub
  labels: {app.kubernetes.io/managed-by: tenantry}
  namespace: tenantry-system
rules:
- apiGroups: ['']
  resources: [serviceaccounts]
  verbs: [patch]
  resourceNames: [tenantry-hub]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  verbs: [patch]
  resourceNames: [tenantry-hub]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [patch]
  resourceNames: [tenantry-hub]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [create]
- apiGroups: ['']
  resources: [secrets]
  verbs: [create]
- apiGroups: ['']
  resources: [secrets]
  verbs: [get, patch, delete]
  resourceNames: [tenantry-agent-credential]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, update, delete]
  resourceNames: [tenantry-hub]
- apiGroups: ['']
  resources: [serviceaccounts/token]
  verbs: [create]
  resourceNames: [tenantry-hub]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenantry-hub
  labels: {app.kubernetes.io/managed-by: tenantry}
  namespace: tenantry-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantry-hub}
subjects:
- {kind: ServiceAccount, name: tenantry-hub, namespace: tenantry-system}
