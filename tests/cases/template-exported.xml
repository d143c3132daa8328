<?xml version="1.0" encoding="utf-8"?>
<JobTemplate Name="Lab" Description="Two cores for an hour" CreateTime="3/9/2021 4:05:09 PM">
  <TemplateItem PropertyName="MinCores" Default="1" MinVal="1" MaxVal="2147483647" />
  <TemplateItem PropertyName="MaxCores" Default="1" MinVal="1" MaxVal="2" />
  <TemplateItem PropertyName="MinNodes" Default="1" MinVal="1" MaxVal="2147483647" />
  <TemplateItem PropertyName="MaxNodes" Default="1" MinVal="1" MaxVal="2147483647" />
  <TemplateItem PropertyName="UnitType" Default="Core" ValueRange="" />
  <TemplateItem PropertyName="AutoCalculateMin" Default="True" ValueRange="" />
  <TemplateItem PropertyName="AutoCalculateMax" Default="True" ValueRange="" />
  <TemplateItem PropertyName="IsExclusive" Default="False" ValueRange="False" />
  <TemplateItem PropertyName="ExpandedPriority" Default="1500" MinVal="0" MaxVal="2500" />
  <TemplateItem PropertyName="RuntimeSeconds" Default="600" MinVal="1" MaxVal="3600" />
  <TemplateItem PropertyName="Project" Default="assays" ValueRange="assays,Würzburg" RequiredValues="" />
  <TemplateItem PropertyName="NodeGroups" Default="ComputeNodes" ValueRange="" RequiredValues="ComputeNodes" />
</JobTemplate>
