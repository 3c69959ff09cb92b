"""The controllers for usage history that run in the hub, beside etcd."""
