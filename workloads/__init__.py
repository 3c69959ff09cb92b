"""Workloads: placing a tenant's applications on clusters, and deploying them there."""
