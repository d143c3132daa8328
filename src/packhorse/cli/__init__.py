"""`hpc`, and the command names of HPC Pack."""
