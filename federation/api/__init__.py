"""The HTTPS API: Kubernetes conventions over any registered kind."""
