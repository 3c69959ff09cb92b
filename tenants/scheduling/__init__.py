"""Workloads: choosing clusters for them, keeping them there, and moving them when one fails."""
