<DiagnosticTests>
  <DiagnosticTest Name="DNS Test" Alias="dnstest" Company="System" Suite="Network Status"
                  Description="Checks that each node resolves every other to an address that it has.">
    <RunStep Command="packhorse-check names probe" />
    <PostStep Command="packhorse-check names judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
