"""The controllers for admission policies that run in the hub, beside etcd."""
