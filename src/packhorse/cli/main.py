"""The tree of commands. Each is imported only when it is used, to keep start-up short."""

import click

from packhorse import __version__
from packhorse.cli.parsing import Group

job = Group(
    "job",
    "Make, submit, watch and change jobs.",
    {
        "job_making": "new add submit modify clone",
        "job_control": "cancel finish requeue wait",
        "job_showing": "view list listtasks output export",
    },
)
task = Group(
    "task",
    "Look at and change a task: JOB.TASK, or JOB.TASK.INSTANCE for a sub-task.",
    {"task": "view cancel finish requeue export"},
)
cluscfg = Group(
    "cluscfg",
    "Look at and change the cluster's parameters and variables.",
    {"cluscfg": "view listparams setparams listenvs setenvs"},
)
hpc = Group(
    "hpc",
    "Packhorse, a cluster job scheduler.\n\n"
    "Try `hpc job submit --wait echo hello`. Every flag --name VALUE may also be written as in "
    "HPC Pack, /name:VALUE, in any letter case.",
    {"cluster": "up down status", "setup": "completion shims"},
)
for group in (job, task, cluscfg):
    hpc.add_command(group)
click.version_option(__version__, prog_name="Packhorse")(hpc)
