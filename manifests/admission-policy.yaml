# Every pod of every tenant needs an app label. To see what that would refuse today:
#   tenantry policy preview -f admission-policy.yaml
apiVersion: tenantry.io/v1alpha1
kind: AdmissionPolicy
metadata:
  name: required-labels
spec:
  enforcement: Deny
  params:
    labels: [app]
  policy:
    matchConstraints:
      resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
    variables:
      - name: missing
        expression: params.labels.filter(key, !(key in object.metadata.?labels.orValue({})))
    validations:
      - expression: variables.missing == []
        messageExpression: "'the pod lacks the labels ' + variables.missing.join(', ')"
