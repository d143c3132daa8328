<DiagnosticTests>
  <DiagnosticTest Name="Ping Test" Alias="ping" Company="System" Suite="Network Status"
                  Description="Checks that nodes reach each other over TCP.">
    <Parameters>
      <Parameter Name="Network" Type="String" DefaultValue="Default"
                 Format="--network={1}" UseOnlyInStep="PreStep,PostStep"
                 Description="An interface or a subnet. Default is each node's way to the head." />
      <Parameter Name="count" Type="Integer" DefaultValue="4" MinimumValue="1" MaximumValue="20"
                 Format="--{0}={1}" UseOnlyInStep="RunStep,PostStep"
                 Description="Pings from a node to each peer." />
      <Parameter Name="peers" Type="Integer" DefaultValue="64" MinimumValue="1" MaximumValue="500"
                 Format="--{0}={1}" UseOnlyInStep="PreStep"
                 Description="The most nodes that one node pings." />
      <Parameter Name="port" Type="Integer" DefaultValue="9" MinimumValue="1" MaximumValue="65535"
                 Format="--{0}={1}" UseOnlyInStep="RunStep,PostStep"
                 Description="A TCP port that no firewall drops. Nothing need listen on it." />
      <Parameter Name="patience" Type="Integer" DefaultValue="30" MinimumValue="1" MaximumValue="86400"
                 Format="--{0}={1}" UseOnlyInStep="PreStep"
                 Description="Seconds to wait for the nodes to tell their addresses." />
    </Parameters>
    <PreStep Command="packhorse-check ping_plan prepare" ResultXml="True" />
    <RunStep Command="packhorse-check ping probe" />
    <PostStep Command="packhorse-check ping judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
