"""The PowerShell module.

Each cmdlet is declared and carried out in `cmdlets/`. `script` writes a PowerShell function for
each, which binds the parameters and hands them to `bridge`, a child process of the session.
`modules/` holds the PowerShell that is written by hand.
"""
