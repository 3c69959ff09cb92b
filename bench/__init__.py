"""Benchmarks. Most compare Tenantry with a client that writes the same objects directly."""
