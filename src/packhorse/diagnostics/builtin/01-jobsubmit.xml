<DiagnosticTests>
  <DiagnosticTest Name="Job Submission" Alias="jobsubmit" Company="System" Suite="Scheduler"
                  Description="Runs a task on each node, and checks its output.">
    <Parameters>
      <Parameter Name="Expected" Type="String" DefaultValue="^job \d+ ran$" Visibility="False"
                 UseOnlyInStep="PostStep" />
    </Parameters>
    <RunStep Command="echo job %CCP_JOBID% ran" />
    <AutoGenerateResult TestType="Comparison" ExpectedValue="Expected" />
  </DiagnosticTest>
</DiagnosticTests>
