"""Metrics in the head: their set, what agents are to sample, the latest values, and history."""
