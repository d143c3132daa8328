<DiagnosticTests>
  <DiagnosticTest Name="Shared Directory" Alias="shareddir" Company="System" Suite="System Configuration"
                  Description="Checks that every node reads and writes the same directory as the head.">
    <Parameters>
      <Parameter Name="path" Type="String" DefaultValue=""
                 Format="--{0}={1}" UseOnlyInStep="PreStep,PostStep"
                 Description="The directory. By default the home of the account that runs the test." />
      <Parameter Name="patience" Type="Integer" DefaultValue="20" MinimumValue="1" MaximumValue="3600"
                 Format="--{0}={1}" UseOnlyInStep="PreStep,RunStep,PostStep"
                 Description="Seconds after which a mount counts as hung." />
    </Parameters>
    <PreStep Command="packhorse-check shared_directory prepare" ResultXml="True" />
    <RunStep Command="packhorse-check shared_directory probe" />
    <PostStep Command="packhorse-check shared_directory judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
