"""The HTTP face of the head, and the head process itself."""
