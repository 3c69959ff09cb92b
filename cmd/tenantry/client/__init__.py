"""What the commands do through the hub's API."""
