"""Real Kubernetes control planes and hubs on loopback, for the demo, tests and benchmarks."""
