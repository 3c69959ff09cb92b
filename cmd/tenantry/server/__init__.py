"""The wiring of the long-running processes: the hub, the cluster agent and the node agent."""
