"""The controllers for tenant budgets that run in a member worker."""
