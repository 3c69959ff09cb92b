"""The controller kit, and what a long-running process needs: tasks, logs and child processes."""
