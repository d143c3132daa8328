<?xml version="1.0" encoding="utf-8"?>
<!-- Counts the primes below a billion. In this folder: hpc job submit /wait /jobfile:job.xml -->
<Job Version="3.000" Name="primes" FailDependentTasks="true"
     xmlns="http://schemas.microsoft.com/HPCS2008R2/scheduler/">
  <Tasks>
    <Task Name="prepare" CommandLine="python3 primes.py prepare"
          StdOutFilePath="work/small-primes.txt" />
    <Task Name="count" DependsOn="prepare" Type="ParametricSweep" StartValue="0" EndValue="99"
          CommandLine="python3 primes.py count *"
          StdInFilePath="work/small-primes.txt" StdOutFilePath="work/count-**.txt" />
    <Task Name="combine" DependsOn="count"
          CommandLine="cat work/count-*.txt | python3 primes.py combine" />
  </Tasks>
</Job>
