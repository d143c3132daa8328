<DiagnosticTests>
  <DiagnosticTest Name="User Ids" Alias="userids" Company="System" Suite="System Configuration"
                  Description="Checks that accounts have the same ids and groups everywhere.">
    <Parameters>
      <Parameter Name="users" Type="String" DefaultValue=""
                 Format="--{0}={1}" UseOnlyInStep="RunStep,PostStep"
                 Description="Accounts, with commas between them. By default those of all people." />
    </Parameters>
    <RunStep Command="packhorse-check user_ids probe" />
    <PostStep Command="packhorse-check user_ids judge" ResultXml="True" />
  </DiagnosticTest>
</DiagnosticTests>
