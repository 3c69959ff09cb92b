"""CEL as Kubernetes has it: writing it, and running it away from an API server."""
