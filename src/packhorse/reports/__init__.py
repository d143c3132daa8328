"""Reports: a service in the head that sums up the history, and runs queries on it."""
