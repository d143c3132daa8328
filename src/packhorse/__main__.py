from packhorse.cli.entry import hpc

hpc()
