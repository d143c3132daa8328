<DiagnosticTests>
  <DiagnosticTest Name="SOA Service Loading and Latency" Alias="soa" Company="System" Suite="SOA"
                  Description="Loads a service on each node, and times calls to it through a broker.">
    <Parameters>
      <Parameter Name="service" Type="String" DefaultValue=""
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="A registered service. Without one, hosts only echo." />
      <Parameter Name="version" Type="String" DefaultValue=""
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="The service's version; its highest by default." />
      <Parameter Name="template" Type="String" DefaultValue="Default"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="The job template for the sessions." />
      <Parameter Name="patience" Type="Integer" DefaultValue="30" MinimumValue="1" MaximumValue="86400"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Seconds to wait for a core of a node, before it is left untested." />
      <Parameter Name="load" Type="Integer" DefaultValue="60" MinimumValue="1" MaximumValue="86400"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Fail if a host has not answered this many seconds after it got its core." />
      <Parameter Name="warn" Type="Integer" DefaultValue="20" MinimumValue="0"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Warn if the median call takes over this many milliseconds." />
      <Parameter Name="fail" Type="Integer" DefaultValue="200" MinimumValue="0"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Fail if the median call takes over this many milliseconds." />
    </Parameters>
    <!-- It finds the nodes that are there. It opens no session, since on Slurm it would hold the
         core that the session needs. -->
    <RunStep Command="true" />
    <PostStep Command="packhorse-check soa judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
