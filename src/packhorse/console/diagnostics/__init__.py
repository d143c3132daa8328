"""The pages for diagnostic tests and their runs."""
