"""What Slurm's commands print, in forms that the sandbox does not give."""

import pytest

from packhorse import InvalidInput
from packhorse.agent.guest import cores_by_node
from packhorse.engines.slurm import reasons, sbatch, sinfo, squeue, times
from packhorse.model import slurm_options
from packhorse.model.allocations import Course

SINFO = """\
gpu-01|batch*|mixed|64|2|512000|gpu:a100:2(S:0),gpu:v100:1(S:1),nic:1|ib,rome|2-00:00:00|8/56/0/64|7.50|1200|none
gpu-01|debug|mixed|64|2|512000|gpu:a100:2(S:0),gpu:v100:1(S:1),nic:1|ib,rome|30:00|8/56/0/64|7.50|1200|none
c2|batch*|down*|7|2|1000|(null)|(null)|infinite|0/0/7/7|N/A|N/A|Not responding | call Ana
c3|batch*|idle~|4|1|1000|gpu:4|(null)|infinite|0/4/0/4|0.00|900|none
c4|batch*|draining|4|1|1000|(null)|(null)|infinite|1/0/3/4|1.00|0|fan
"""
FAILED, NO_AUTH = "sbatch: error: Batch job submission failed: ", "Protocol authentication error"


def test_sinfo():
    nodes = sinfo.parse(SINFO)
    big = nodes["gpu-01"]
    assert (big.machine.sockets, big.machine.gpus) == ([32, 32], ["a100", "a100", "v100"])
    assert [(p.name, p.is_default, p.longest_s) for p in big.partitions] == [
        ("batch", True, 172800),
        ("debug", False, 1800),
    ]
    assert (big.features, big.busy_cores, big.reason) == (["ib", "rome"], 8, "")
    assert (nodes["c2"].machine.sockets, nodes["c2"].reason) == (
        [4, 3],
        "Not responding | call Ana",
    )
    assert [name for name, node in nodes.items() if not node.is_up] == ["c2"]
    assert [name for name, node in nodes.items() if node.is_drained] == ["c4"]
    loads = sinfo.loads(SINFO)
    assert (loads["gpu-01"], loads["c2"]) == ((7.5, 1200), (None, None))


def test_squeue_takes_no_line_from_a_comment_and_any_new_state_for_waiting():
    query = squeue.Query("ours", ["bob", "alice", "bob"])
    assert "--user=alice,bob" in query.command
    start = query.command[-1].removeprefix("--format=").partition("|")[0]
    first, second, third = query.parse(
        f"{start}|1|bob|RUNNING|1:00:00|None|n[1-2]|packhorse:ours:1xa\n"
        f"{start}|2|bob|PONDERING|UNLIMITED|QOSMaxCpuPerUserLimit||packhorse:other:1xa\n"
        f"{start}|3|bob|TIMEOUT|5:00|TimeLimit|n1|a comment\n"
        "feed|4|alice|CANCELLED|5:00|None|n1|packhorse:ours:2xb\n"
    )
    assert (first.tag, first.course, first.limit_s) == ("1xa", Course.RUNS, 3600)
    assert (second.tag, second.course, second.limit_s) == ("", Course.WAITS, None)
    assert second.words == "A limit of its QOS holds it back (QOSMaxCpuPerUserLimit)."
    assert (first.nodes, second.nodes) == ("n[1-2]", "")
    assert third.course is Course.EXPIRED


@pytest.mark.parametrize(
    ("exit_code", "stdout", "stderr", "kind"),
    [
        (0, "The site says hello.\n41;north\n", "sbatch: a warning", sbatch.Accepted),
        (1, "", "sbatch: error: Batch job submission failed: Invalid qos", sbatch.Refused),
        (1, "", "sbatch: error: QOSMaxSubmitJobPerUserLimit", sbatch.Postponed),
        (1, "", "sbatch: error: Socket timed out on send/recv operation", sbatch.InDoubt),
        (1, "", "sbatch: error: Unable to contact slurm controller", sbatch.InDoubt),
        (1, "", f"sbatch: error: Munge encode failed\n{FAILED}{NO_AUTH}\n", sbatch.InDoubt),
        (1, "", f"{FAILED}Slurm backup controller in standby mode", sbatch.InDoubt),
        (1, "", f"sbatch: error: invalid partition: standby\n{FAILED}Invalid", sbatch.Refused),
        (1, "", "sbatch: error: Invalid argument: socket timed out", sbatch.Refused),
        (None, "", "", sbatch.InDoubt),
    ],
)
def test_what_an_answer_of_sbatch_means(exit_code, stdout, stderr, kind):
    assert isinstance(sbatch.outcome(exit_code, stdout, stderr), kind)


def test_small_forms():
    assert cores_by_node("72(x2),36") == [72, 72, 36]
    assert [times.parse(t) for t in ("0:05", "1-00:00:01", "NOT_SET")] == [5, 86401, None]
    assert "down, drained" in reasons.in_plain_words("ReqNodeNotAvail, UnavailableNodes:n1")
    assert (
        reasons.in_plain_words("Nodes required are DOWN") == "Slurm says: Nodes required are DOWN."
    )


@pytest.mark.parametrize(
    "text", ["-N2", "--time 5", "--wrap=id", "--arr=1-9", "--uid=0", "--a='", "--partition=big"]
)
def test_options_that_would_undo_an_allocation_are_refused(text):
    with pytest.raises(InvalidInput, match="SlurmOptions"):
        slurm_options.split(text, "The job")


def test_node_lists_are_written_as_every_slurm_reads_them():
    names = [f"r{r}n{n}-ib" for r in (1, 2) for n in (1, 2)] + ["c01", "c02", "c03", "c9", "login"]
    assert sbatch.host_list(names) == "c[9,01-03],login,r1n1-ib,r1n2-ib,r2n1-ib,r2n2-ib"
