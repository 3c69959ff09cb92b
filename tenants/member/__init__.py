"""The controllers for tenants that run in a member worker."""
