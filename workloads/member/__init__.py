"""The controllers for Workloads that run in a member worker."""
