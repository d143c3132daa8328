"""The Job Manager and Cluster Manager in the browser: a client of the API, in its own process."""
