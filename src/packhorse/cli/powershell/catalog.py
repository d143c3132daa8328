"""Every cmdlet, and those of HPC Pack's that only say why they are absent."""

from packhorse.cli.powershell.cmdlets import (
    cluster,
    diagnostics,
    groups,
    job_templates,
    jobs,
    metrics,
    node_templates,
    nodes,
    tasks,
)
from packhorse.cli.powershell.declaring import Cmdlet

_MODULES = jobs, tasks, nodes, groups, node_templates, job_templates, cluster, metrics, diagnostics
CMDLETS = {
    each.name: each for module in _MODULES for each in vars(module).values() if type(each) is Cmdlet
}

_REASONS = {
    "Add-HpcPool Get-HpcPool Set-HpcPool Remove-HpcPool": "There are no resource pools.",
    "Start-HpcNode Restart-HpcNode Shutdown-HpcNode": (
        "It does not control power. `clusrun` runs a command on nodes."
    ),
    "Get-HpcJobHistory Get-HpcNodeStateHistory": "`hpc report` has the history.",
    "Get-HpcOperation Get-HpcOperationLog Stop-HpcOperation": "`hpc log` tells who changed what.",
    "New-HpcNodeTemplate Import-HpcNodeTemplate Export-HpcNodeTemplate": (
        "Its node templates differ: see `hpc nodetemplate create`."
    ),
    "Add-HpcImage Get-HpcImage New-HpcImage Remove-HpcImage Add-HpcDriver Get-HpcDriver "
    "Remove-HpcDriver Get-HpcNetworkInterface Get-HpcNetworkTopology Set-HpcNetwork": (
        "It does not install machines or set up their network. `hpc node token` lets them join."
    ),
    "Get-HpcJobCredential": "Jobs run as their owner, and no password is kept.",
}
ABSENT = {name: reason for names, reason in _REASONS.items() for name in names.split()}
