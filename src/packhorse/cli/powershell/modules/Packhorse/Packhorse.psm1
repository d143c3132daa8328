Set-StrictMode -Version 3

. $PSScriptRoot/Installation.ps1
. $PSScriptRoot/Bridge.ps1
. $PSScriptRoot/Calling.ps1
. $PSScriptRoot/Cmdlets.ps1

function Deny-HpcCmdlet {
    <#
    .SYNOPSIS
    Stands in for those of HPC Pack's cmdlets that Packhorse lacks, and says what to do instead.
    #>
    # With no parameters of its own, it takes any.
    $name = $MyInvocation.InvocationName
    $message = "Packhorse has no $name. $($ReasonsForAbsence[$name])"
    throw (New-Failure $message not-supported NotImplemented)
}

foreach ($alias in $Aliases.GetEnumerator()) {
    Set-Alias $alias.Key $alias.Value -WhatIf:$false -Confirm:$false
}
$ExecutionContext.SessionState.Module.OnRemove = { Stop-Bridge }
Export-ModuleMember -Function *-Hpc* -Alias *
