<DiagnosticTests>
  <DiagnosticTest Name="Job Test" Alias="jobtest" Company="Contoso, Ltd" Suite="Sample"
                  Description="Runs hostname on each node, as the tasks of one job.">
    <PreStep Command='bash "%DIAG_TESTDIR%/prestep.sh"' />
  </DiagnosticTest>
</DiagnosticTests>
