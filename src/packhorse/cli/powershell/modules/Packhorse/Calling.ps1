# Hands a cmdlet's parameters to the bridge, and writes what comes back to the cmdlet's streams.

$script:CommonParameters = [Management.Automation.Cmdlet]::CommonParameters +
    [Management.Automation.Cmdlet]::OptionalCommonParameters

# $Named are the parameters that were bound before any object was piped in. $Changes is given if
# the cmdlet changes something, and names the parameters that say what.
function Invoke-Cmdlet($Cmdlet, $Bound, $Named, $Piped, [string[]] $Changes) {
    $arguments = @{}
    $isPiped = $Cmdlet.MyInvocation.ExpectingInput -and $null -ne $Piped
    if ($isPiped -and $Piped.PSObject.Properties['Scheduler']) {
        $arguments.Scheduler = "$($Piped.Scheduler)"
    }
    foreach ($name in @($Bound.Keys)) {
        $value = $Bound[$name]
        # PowerShell would leave it there for the next object, even one that has no such value.
        if ($name -notin $Named) { $null = $Bound.Remove($name) }
        if ($name -in $CommonParameters) { continue }
        if ($name -in $FileParameters) {
            $value = $Cmdlet.GetUnresolvedProviderPathFromPSPath($value)
        }
        $arguments[$name] = if ($value -is [string]) { "$value" } else { ConvertTo-Plain $value }
    }
    if ($null -ne $Changes -and -not $Cmdlet.ShouldProcess((Get-Subject $arguments $Changes))) {
        return
    }
    $reply = Send-Request -Cmdlet $Cmdlet @{
        type = 'Call'
        Cmdlet = $Cmdlet.MyInvocation.MyCommand.ScriptBlock.Ast.Name  # Without an imported prefix.
        Arguments = $arguments
        Directory = $Cmdlet.CurrentProviderLocation('FileSystem').ProviderPath
        Environment = [Environment]::GetEnvironmentVariables()
        Digest = $Digest
    }
    $answerer = $script:Bridge
    try {
        # The bridge is free while a page goes down the pipeline, where other cmdlets may need it.
        Write-Page $Cmdlet $reply
        while ($reply.More) {
            if ($answerer -ne $script:Bridge) {
                $message = "The list is cut short, since Packhorse's helper has ended. Ask again."
                $Cmdlet.ThrowTerminatingError((New-Failure $message no-helper ResourceUnavailable))
            }
            $reply = Send-Request @{ type = 'More'; Number = $reply.More } $Cmdlet
            Write-Page $Cmdlet $reply
        }
    } finally {
        if ($reply.More -and $answerer -eq $script:Bridge) {
            $null = Send-Request @{ type = 'Forget'; Number = $reply.More } $Cmdlet
        }
    }
}

function Write-Page($Cmdlet, $Reply) {
    foreach ($warning in $Reply.Warnings) { $Cmdlet.WriteWarning($warning) }
    foreach ($entry in $Reply.Entries) {
        $value = $entry.Value
        if ($entry.Type -ne 'Error') {
            $value.PSObject.TypeNames.Insert(0, $entry.Type)
            $value
            continue
        }
        $failure = New-Failure $value.Message $value.Code $value.Category
        $failure.Exception.Data['Cause'] = $value.Cause
        $failure.Exception.Data['Fix'] = $value.Fix
        if ($value.Final) { $Cmdlet.ThrowTerminatingError($failure) }
        $Cmdlet.WriteError($failure)
    }
}

function New-Failure([string] $Message, [string] $Code, [string] $Category) {
    [Management.Automation.ErrorRecord]::new([Exception]::new($Message), $Code, $Category, $null)
}

function Get-Subject([hashtable] $Arguments, [string[]] $Names) {
    $parts = foreach ($name in $Names) {
        if (-not $Arguments.ContainsKey($name)) { continue }
        $words = foreach ($each in $Arguments[$name]) {
            if ($each -is [hashtable]) { $each['Key'] } else { $each }
        }
        "-$name $($words -join ',')"
    }
    if ($parts) { $parts -join ' ' } else { 'the cluster' }
}

# What JSON can carry. The commas keep an array of one from being unrolled.
function ConvertTo-Plain($Value) {
    if ($null -eq $Value) { return $null }
    if ($Value -is [bool] -or $Value -is [switch]) { return [bool] $Value }
    if ($Value -is [datetime]) { return $Value.ToUniversalTime().ToString('o') }
    if ($Value -is [pscredential]) { return $Value.UserName }
    if ($Value -is [securestring]) { return [Net.NetworkCredential]::new('', $Value).Password }
    if ($Value -is [Collections.IList]) {
        return , @(foreach ($each in $Value) { , (ConvertTo-Plain $each) })
    }
    $table = [hashtable]::new()  # Unlike @{}, it tells path from PATH.
    if ($Value -is [Collections.IDictionary]) {
        foreach ($pair in $Value.GetEnumerator()) {
            $table["$($pair.Key)"] = ConvertTo-Plain $pair.Value
        }
        return $table
    }
    if ($Value -isnot [Management.Automation.PSCustomObject]) { return "$Value" }
    foreach ($type in $Value.PSObject.TypeNames) {
        if ($key = $KeyOfType[$type]) { return @{ Key = $Value.$key; Scheduler = $Value.Scheduler } }
    }
    foreach ($property in $Value.PSObject.Properties) {
        $table[$property.Name] = ConvertTo-Plain $property.Value
    }
    $table
}
