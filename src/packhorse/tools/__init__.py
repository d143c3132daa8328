"""Programs that run inside tasks, as clients of the cluster."""
