"""What a member's worker does for isolations: it finds the pods, and calls the node agents."""
