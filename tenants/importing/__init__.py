"""`tenantry import`: proposes Tenants for what a cluster already has. This package does no I/O."""
