"""The controllers for admission policies that run in a member worker."""
