# Not Microsoft's module. It has this name so that the first line of a script for HPC Pack works.

Import-Module $PSScriptRoot/../Packhorse/Packhorse.psd1 -Global

# Windows PowerShell has real snap-ins, whose cmdlets must not be hidden.
if ($PSVersionTable.PSEdition -ne 'Core') { return }

function Test-Name($Cmdlet, [string[]] $Names) {
    $found = $false
    foreach ($name in $Names) {
        if ('Microsoft.Hpc' -like $name) { $found = $true; continue }
        $problem = [Exception] "There is no snap-in $name. Packhorse stands in for HPC Pack's alone."
        $Cmdlet.WriteError([Management.Automation.ErrorRecord]::new(
            $problem, 'no-such-snap-in', 'ObjectNotFound', $name))
    }
    $found
}

function Add-PSSnapin {
    <#
    .SYNOPSIS
    Takes the name Microsoft.Hpc, whose cmdlets are loaded by then. There are no other snap-ins.
    #>
    [CmdletBinding()]
    param([Parameter(Mandatory)] [string[]] $Name, [switch] $PassThru)
    if ((Test-Name $PSCmdlet $Name) -and $PassThru) { Get-PSSnapin }
}

function Get-PSSnapin {
    <#
    .SYNOPSIS
    Tells a script that asks that Microsoft.Hpc is there.
    #>
    [CmdletBinding()]
    param([string[]] $Name = '*', [switch] $Registered)
    if (Test-Name $PSCmdlet $Name) {
        [pscustomobject] @{ Name = 'Microsoft.Hpc'; Description = "Packhorse's stand-in" }
    }
}

function Remove-PSSnapin {
    <#
    .SYNOPSIS
    Takes the name Microsoft.Hpc, and leaves its cmdlets loaded.
    #>
    [CmdletBinding()]
    param([Parameter(Mandatory)] [string[]] $Name)
    $null = Test-Name $PSCmdlet $Name
}
