"""The controllers for pod isolation that run in the hub, beside etcd."""
