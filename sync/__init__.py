"""How the hub works with member clusters: the client, the member worker, pull mode and joining."""
