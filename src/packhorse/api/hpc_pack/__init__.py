"""The JSON form of HPC Pack's REST API, under /hpc. It only translates."""
