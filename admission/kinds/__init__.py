"""The kinds of admission policy: what users write, and what the hub makes of it."""
