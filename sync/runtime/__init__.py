"""The member worker, and what a feature's member-side controllers are built from."""
