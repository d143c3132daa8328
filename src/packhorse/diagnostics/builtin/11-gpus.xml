<DiagnosticTests>
  <DiagnosticTest Name="GPUs" Alias="gpus" Company="System" Suite="System Configuration"
                  Description="Checks the number, driver, memory and ECC errors of NVIDIA GPUs.">
    <RunStep Command="packhorse-check gpus probe" />
    <PostStep Command="packhorse-check gpus judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
