"""Guards: the few ValidatingAdmissionPolicies that enforce what native objects cannot say."""
