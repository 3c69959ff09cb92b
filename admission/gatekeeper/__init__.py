"""Translates Gatekeeper's constraints, and checks their parameters. No I/O."""
