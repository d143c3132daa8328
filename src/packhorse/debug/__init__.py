"""The MPI debugger, and the stacks of a running job."""
