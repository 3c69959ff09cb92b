"""The error of importing a policy that was written for Kyverno or for plain Kubernetes."""


class Unportable(ValueError):
    """No AdmissionPolicy would give the same verdicts as this rule. The message says why."""
