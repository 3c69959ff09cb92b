"""Runtime governance: a breach of an SLO isolates a pod, within a budget, and reversibly."""
