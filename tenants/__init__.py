"""Tenants: their namespaces and access in each member cluster, their budgets, and their usage."""
