<DiagnosticTests>
  <DiagnosticTest Name="Network Troubleshooting Report" Alias="netreport" Company="System"
                  Suite="Network Troubleshooting"
                  Description="Compares the nodes' adapters, addresses, routes, error counters, name resolution and InfiniBand ports.">
    <Parameters>
      <Parameter Name="ignore" Type="String" DefaultValue="" Format="--{0}={1}" UseOnlyInStep="RunStep"
                 Description="Adapters to leave out, with commas between them, such as usb*,mlx5_3." />
      <Parameter Name="patience" Type="Integer" DefaultValue="10" MinimumValue="1" MaximumValue="300"
                 Format="--{0}={1}" UseOnlyInStep="RunStep"
                 Description="Seconds to wait for drivers and name servers." />
      <Parameter Name="sysfs" Type="String" DefaultValue="/sys" Format="--{0}={1}" UseOnlyInStep="RunStep"
                 Description="The directory on each node that holds class/net and class/infiniband." />
    </Parameters>
    <RunStep Command="packhorse-check netreport probe" />
    <PostStep Command="packhorse-check netreport judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
