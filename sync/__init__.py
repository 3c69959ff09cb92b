"""The member side: talking to a cluster, watching it, and keeping objects in it as wanted."""
