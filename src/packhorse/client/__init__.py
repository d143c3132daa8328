"""The Python API: a client of the REST API, which can also start a cluster on this machine."""
