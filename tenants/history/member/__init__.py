"""The controllers for usage history that run in a member worker."""
