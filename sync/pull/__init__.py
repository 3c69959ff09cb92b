"""Pull mode: the agent that runs in a member, and the hub's endpoint for it."""
