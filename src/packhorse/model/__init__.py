"""Jobs, tasks, nodes, states and errors as plain typed data."""
