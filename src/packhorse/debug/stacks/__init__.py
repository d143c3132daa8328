"""The stacks of a running job: a probe reads them on each node, and the client merges them."""
