"""The pages for jobs."""
