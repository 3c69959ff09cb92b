"""The dashboard: static pages that read the hub's API with the viewer's own token."""
