"""The pages for nodes and their groups."""
