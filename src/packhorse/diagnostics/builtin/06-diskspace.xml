<DiagnosticTests>
  <DiagnosticTest Name="Disk Space" Alias="diskspace" Company="System" Suite="System Configuration"
                  Description="Checks that file systems have space and inodes free.">
    <Parameters>
      <Parameter Name="paths" Type="String" DefaultValue="/,/tmp"
                 Format="--{0}={1}" UseOnlyInStep="RunStep"
                 Description="Directories, with commas between them." />
      <Parameter Name="warn" Type="Integer" DefaultValue="10" MinimumValue="0" MaximumValue="100"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Warn below this percentage." />
      <Parameter Name="fail" Type="Integer" DefaultValue="2" MinimumValue="0" MaximumValue="100"
                 Format="--{0}={1}" UseOnlyInStep="PostStep"
                 Description="Fail below this percentage." />
      <Parameter Name="patience" Type="Integer" DefaultValue="20" MinimumValue="1" MaximumValue="3600"
                 Format="--{0}={1}" UseOnlyInStep="RunStep"
                 Description="Seconds after which a mount counts as hung." />
    </Parameters>
    <RunStep Command="packhorse-check disk_space probe" />
    <PostStep Command="packhorse-check disk_space judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
