"""Admission policy for the fleet: native CEL, Gatekeeper's templates, and imports from Kyverno."""
