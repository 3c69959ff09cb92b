"""What long-running code stands on: queues, controllers, tasks, logs and child processes."""
