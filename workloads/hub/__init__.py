"""The controllers for Workloads that run in the hub, beside etcd."""
