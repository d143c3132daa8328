<DiagnosticTests>
  <DiagnosticTest Name="Services and Versions" Alias="services" Company="System" Suite="Services"
                  Description="Compares Packhorse and Python with the head's, and checks systemd units.">
    <Parameters>
      <Parameter Name="units" Type="String" DefaultValue=""
                 Format="--{0}={1}" UseOnlyInStep="RunStep"
                 Description="Units that must be active, with commas between them." />
    </Parameters>
    <RunStep Command="packhorse-check services probe" />
    <PostStep Command="packhorse-check services judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
