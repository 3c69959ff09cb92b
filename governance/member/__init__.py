"""The controllers for pod isolation that run in a member worker."""
