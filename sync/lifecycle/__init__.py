"""Joining a cluster to the hub, running its worker, and removing it again."""
