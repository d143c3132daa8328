<DiagnosticTests>
  <DiagnosticTest Name="Clock Skew" Alias="clockskew" Company="System" Suite="System Configuration"
                  Description="Compares each node's clock with the head's.">
    <Parameters>
      <Parameter Name="warn" Type="Integer" DefaultValue="500" MinimumValue="1" MaximumValue="86400000"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Warn above this many milliseconds." />
      <Parameter Name="fail" Type="Integer" DefaultValue="5000" MinimumValue="1" MaximumValue="86400000"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Fail above this many milliseconds." />
    </Parameters>
    <RunStep Command="packhorse-check clock_skew probe" />
    <PostStep Command="packhorse-check clock_skew judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
