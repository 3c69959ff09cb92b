"""Tenants: their boundary in each member, their shares of the budget, and their usage."""
