"""Diagnostic tests: a service in the head that runs each step as an Admin job."""
