"""The head: the loop around the scheduler, its agents, and the operations that clients call."""
