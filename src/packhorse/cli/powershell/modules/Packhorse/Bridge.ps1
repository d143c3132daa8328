# The session's child process, packhorse.cli.powershell.bridge. It is started on first use, and
# ends when its standard input does.

$script:Bridge = $null

function Start-Bridge {
    $start = [Diagnostics.ProcessStartInfo]::new($Python, '-P -m packhorse.cli.powershell.bridge')
    $start.UseShellExecute = $false
    $start.RedirectStandardInput = $true
    $start.RedirectStandardOutput = $true
    $script:Bridge = [Diagnostics.Process]::Start($start)
}

function Stop-Bridge {
    if (-not $script:Bridge) { return }
    $child, $script:Bridge = $script:Bridge, $null
    if (-not $child.HasExited) { $child.Kill() }
    $child.WaitForExit()
    $child.Dispose()
}

function Send-Request([hashtable] $Request, $Cmdlet) {
    if ($script:Bridge -and $script:Bridge.HasExited) { Stop-Bridge }
    $line = $null
    $why = 'It ended before it answered, so check whether the request took effect.'
    try {
        if (-not $script:Bridge) { Start-Bridge }
        $json = ConvertTo-Json $Request -Compress -Depth 10
        $bytes = [Text.Encoding]::UTF8.GetBytes("$json`n")
        $script:Bridge.StandardInput.BaseStream.Write($bytes, 0, $bytes.Length)
        $script:Bridge.StandardInput.BaseStream.Flush()
        $reading = $script:Bridge.StandardOutput.ReadLineAsync()
        while (-not $reading.Wait(100)) { }  # Ctrl-C takes effect only between statements.
        $line = $reading.Result
    } catch [ComponentModel.Win32Exception], [IO.IOException] {
        $why = $_.Exception.GetBaseException().Message
    } finally {
        # After Ctrl-C, the reply would be taken for that to the next request.
        if (-not $line) { Stop-Bridge }
    }
    if (-not $line) {
        $message = "Packhorse's helper in $Python failed. $why " +
            'If Packhorse has moved, run `hpc powershell install` again.'
        $Cmdlet.ThrowTerminatingError((New-Failure $message no-helper ResourceUnavailable))
    }
    [Management.Automation.PSSerializer]::Deserialize($line)
}
