"""`tenantry doctor`: from what the hub shows, to the first broken link and its fix."""
