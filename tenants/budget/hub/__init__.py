"""The controllers for tenant budgets that run in the hub, beside etcd."""
