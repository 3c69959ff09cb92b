"""Tenantry measured beside a direct writer of the same objects, on the same members, in one run."""
