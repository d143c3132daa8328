from packhorse.cli.main import hpc

hpc(prog_name="hpc")
