"""The API kinds for tenants: what users write, the plans that the hub derives, and the reports."""
