<DiagnosticTests>
  <DiagnosticTest Name="Operating System" Alias="osversion" Company="System" Suite="System Configuration"
                  Description="Compares the compute nodes' distribution, C library and kernel.">
    <RunStep Command="packhorse-check os_version probe" />
    <PostStep Command="packhorse-check os_version judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
