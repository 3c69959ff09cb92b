"""The hub's HTTPS API, which serves any registered kind by the conventions of Kubernetes."""
