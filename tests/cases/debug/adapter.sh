exec hpc debug dap
