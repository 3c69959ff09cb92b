"""What the commands do on the user's machine, through the hub's API, and what they print."""
