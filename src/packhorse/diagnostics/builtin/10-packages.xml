<DiagnosticTests>
  <DiagnosticTest Name="Installed Packages" Alias="packages" Company="System" Suite="System Configuration"
                  Description="Compares the compute nodes' dpkg or rpm packages.">
    <Parameters>
      <Parameter Name="packages" Type="String" DefaultValue="*"
                 Format="--{0}={1}" UseOnlyInStep="RunStep,PostStep"
                 Description="Names or patterns to compare, with commas between them." />
      <Parameter Name="ignore" Type="String" DefaultValue=""
                 Format="--{0}={1}" UseOnlyInStep="RunStep"
                 Description="Names or patterns to pass over." />
    </Parameters>
    <RunStep Command="packhorse-check packages probe" />
    <PostStep Command="packhorse-check packages judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
