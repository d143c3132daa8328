@{
    RootModule = 'Microsoft.Hpc.psm1'
    ModuleVersion = '1.0'
    GUID = 'b1d0a4a7-3c58-4f0e-8d6b-2e9f5a7c1e34'
    Author = 'The Packhorse project'
    Description = 'Loads the Packhorse module for scripts that ask for HPC Pack. Not a Microsoft product.'
    PowerShellVersion = '5.1'
    FunctionsToExport = @('Add-PSSnapin', 'Get-PSSnapin', 'Remove-PSSnapin')
    AliasesToExport = @()
    CmdletsToExport = @()
    VariablesToExport = @()
}
