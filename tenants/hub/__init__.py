"""The controllers for tenants that run in the hub, beside etcd."""
