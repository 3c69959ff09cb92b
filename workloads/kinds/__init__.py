"""The API kinds of the workloads feature."""
