"""A Kubernetes client, with informers and server-side apply."""
