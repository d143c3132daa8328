"""What it takes to have another scheduler grant the nodes. It runs nothing itself."""
