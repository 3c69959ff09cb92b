"""Trying a tenant's boundary on a live cluster, as that tenant."""
