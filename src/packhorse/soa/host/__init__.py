"""A sub-task of a session's job. It loads the service once, and runs one call at a time."""
