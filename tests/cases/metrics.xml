<?xml version="1.0" encoding="utf-8"?>
<Metrics>
  <Metric Name="CpuIdle" DisplayName="CPU idle time" Counter="\Processor\% Idle Time" Maximum="100"/>
  <Metric Name="Inlet" DisplayName="Température" Unit="°C" Command="echo 21.5" SampleRate="0.5"/>
  <Metric Name="MeanInlet" AverageOf="Inlet" NodeGroups="ComputeNodes"/>
</Metrics>
