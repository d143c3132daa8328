import sys

from packhorse import Cluster, Resources, TaskSpec

job_id, command, scheduler, node_list = sys.argv[1:]
nodes = node_list.split(",")

job = Cluster(scheduler).job(int(job_id))
for node in nodes:
    job.add(TaskSpec(command, required_nodes=[node], resources=Resources.cores(1)))
# Bounds that are given are no longer worked out from the tasks. The change is saved at once.
job.modify(resources=Resources.cores(len(nodes), up_to=len(nodes)))
