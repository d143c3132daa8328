"""Measures the node for the head. All that can hang happens in threads, never on the loop."""
