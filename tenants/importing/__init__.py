"""Proposing Tenants for what a cluster has already. No I/O."""
