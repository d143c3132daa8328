<DiagnosticTests>
  <DiagnosticTest Name="Job Test" Alias="jobtest" Company="Contoso, Ltd" Suite="Sample"
                  Description="Runs hostname on each node, as the tasks of one job.">
    <PreStep Command='python3 "%DIAG_TESTDIR%/prestep.py"
                      %DIAG_RUNSTEP_JOBID% hostname %CCP_SCHEDULER% %DIAG_NODELIST%' />
  </DiagnosticTest>
</DiagnosticTests>
