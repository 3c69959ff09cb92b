"""Objects in etcd: compare-and-swap writes, a watch cache, and encryption at rest."""
