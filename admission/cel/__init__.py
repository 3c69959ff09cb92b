"""Writing the CEL of admission policies, and the requests that it runs on."""
