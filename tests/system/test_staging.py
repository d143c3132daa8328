"""Jobs that bring their files with them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, kill, lines, request, until

from packhorse import Cluster, InvalidInput, JobSpec, JobState, TaskSpec, WrongState


@pytest.fixture
def scratch(tmp_path):
    """For --stage-dir. Every job must have left it empty."""
    yield (path := tmp_path / "scratch")
    until(lambda: not list(path.glob("*")))


def kept(site):
    return [path for path in (site.home / "staging").rglob("*") if path.is_file()]


def test_the_manuals_example_runs_with_its_files_gone_from_here(pair, scratch):
    Path("data").mkdir()
    Path("data/1.txt").write_text("one")
    Path("simulate").write_text('#!/bin/sh\ncat data/1.txt; echo " $1"\n')
    Path("simulate").chmod(0o755)
    line = re.search(r"hpc job submit (--stage-in.*)", (ROOT / "docs/staging.md").read_text())[1]
    job = pair.submit(f"--holduntil 60 --stage-dir {scratch} {line.replace('100', '6')}")
    shutil.rmtree("data")
    os.remove("simulate")
    job.modify(hold_until=None)
    assert job.wait(60).state is JobState.FINISHED
    assert os.listdir() == []
    assert pair.out(f"hpc job fetch {job.id} back") == "Fetched 6 files.\n"
    assert {p.name: p.read_text() for p in Path("back/out").iterdir()} == {
        f"{n}.txt": f"one {n}\n" for n in range(1, 7)
    }
    assert os.listdir("back") == ["out"]


def test_waiting_fetches_what_is_new_even_of_a_task_that_failed(site, scratch):
    Path("in").mkdir()
    Path("in/big").write_bytes(data := os.urandom(9_000_000))
    Path("in/same").touch()
    command = "cp in/big in/copy; chmod 500 in; echo said; touch unasked; exit 3"
    flags = f"/stagein:in /StageOut:in /stagedir:{scratch} --stdout log/[1].txt"
    done = site.run(f"job submit --wait {flags} '{command}'", check=False)
    assert (done.returncode, "Fetched 2 files." in done.stderr) == (1, True)
    assert Path("in/copy").read_bytes() == data
    assert lines("log/[1].txt") == ["said"]
    assert not Path("unasked").exists()


def test_results_keep_their_links_and_names_that_look_like_patterns(site, scratch):
    Path("far").mkdir()
    Path("far/data").touch()
    links = f"ln -s {Path.cwd()}/far out/ref; ln -s {Path.cwd()}/far named; ln -s no out/lost"
    flags = f"--stage-out 'out/*,named,r[1]' --stage-dir {scratch}"
    job = site.finish(f"{flags} 'mkdir out; {links}; touch r1 r\\[1]'")
    assert sorted(job.fetch("back").files) == ["named/data", "r1", "r[1]"]
    assert {path.name: path.is_symlink() for path in Path("back/out").iterdir()} == {
        "ref": True,
        "lost": True,
    }
    assert "Cannot fetch into" in site.refused(f"job fetch {job.id} far/data/below")


def test_a_canceled_task_sends_its_results_unless_by_force(site, scratch):
    for force in (False, True):
        job = site.submit(f"--stage-out log --stage-dir {scratch} 'echo a | tee log; sleep 600'")
        until(job.output)
        with pytest.raises(WrongState, match="still needs its files"):
            job.discard_files()
        job.cancel(force=force)
        assert job.wait(60).state is JobState.CANCELED
        assert job.fetch(str(force)).files == ([] if force else ["log"])


@pytest.mark.slow
def test_the_allowance_refuses_inputs_and_fails_a_task_whose_results_do_not_fit(own, scratch):
    (site := own).run("hpc up")  # On a shared one, others' files would count too.
    site.api.set_parameters({"StagingLimit": 5})
    Path("big").write_bytes(bytes(9_000_000))
    assert "StagingLimit of 5 MiB" in site.refused("job submit --stage-in big true")
    Path("big").write_bytes(bytes(3_000_000))
    assert "no node" in site.refused("job submit --stage-in big --requirednodes nope true")
    assert kept(site) == []
    job = site.submit(f"--stage-in big --stage-out copy --stage-dir {scratch} cp big copy")
    assert re.search("results on .* not staged out: .*StagingLimit", job.wait(60).error)
    site.run(f"hpc job discard {job.id}")
    assert kept(site) == []
    assert "were discarded" in site.out(f"hpc job fetch {job.id}")
    assert "discarded or purged" in site.refused(f"job clone {job.id}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--stage-in nothing", "no nothing to stage in"),
        ("--stage-in nothing --dry-run", "no nothing to stage in"),
        ("--stage-out /etc/passwd", "not inside the job's directory"),
        ("--stage-out a/../../b", "not inside the job's directory"),
        ("--stage-out a --stage-dir here", "does not start with /"),
    ],
)
def test_what_cannot_be_staged_is_refused(site, flags, words):
    assert words in site.refused(f"job submit {flags} true")


def test_inputs_are_taken_when_they_are_named_and_a_clone_has_them_too(site, scratch):
    Path("a").write_text("first")
    job = site.job_from(f"job new --stage-in a --stage-dir {scratch}")
    job.add("cat *")
    Path("a").write_text("second")
    clone = job.clone()
    site.run(f"job modify {job.id} --stage-in a")
    for each, text in ((job, "second"), (clone, "first")):
        each.submit()
        each.wait(60)
        assert each.output() == text


def test_a_client_that_acts_for_another_uploads_none_of_its_own_files(pair):
    Path("secret").touch()
    token = pair.out("hpc token create").strip()
    job = JobSpec(stage_in=["secret"], tasks=[TaskSpec("true")])
    with pytest.raises(InvalidInput, match="were not uploaded"):
        Cluster(home=pair.home, token=token).submit(job)


def test_any_tar_can_be_uploaded_in_pieces_but_lands_nowhere_else(site, scratch):
    Path("a").write_text("hello")

    def submitted(*flags):
        data = subprocess.check_output(["tar", "-c", *flags, "a"])
        made = request(site, "POST", "/v1/uploads", data[:300])[1]
        path = f"/v1/uploads/{made['id']}?offset="
        assert request(site, "PUT", f"{path}400", data[400:])[0] == 409
        for _ in range(2):
            assert request(site, "PUT", f"{path}300", data[300:])[1]["size_bytes"] == len(data)
        spec = JobSpec(staged_inputs=made["id"], stage_dir=str(scratch), tasks=[TaskSpec("cat a")])
        return site.api.submit(spec)

    job = submitted()
    assert (job.wait(60).state, job.output()) == (JobState.FINISHED, "hello")
    error = submitted("-P", "--transform=s,^,../../,").wait(60).error
    assert "not staged in: '../../a' is no name inside a folder" in error


@pytest.mark.slow
def test_results_wait_for_a_dead_head_and_a_new_agent_clears_up(own, scratch):
    own.run("hpc up --nodes 1")
    go, flags = Path("go").absolute(), f"--stage-out r --stage-dir {scratch}"
    wait = f"echo in; until test -e {go}; do sleep 0.1; done"
    job = own.submit(f"{flags} '{wait}; echo done >r; touch {go}ne'")
    until(job.output)
    kill(own.head_pid())
    go.touch()
    until(Path("gone").exists)
    own.run("hpc up")
    assert job.wait(60).state is JobState.FINISHED
    assert (job.task(1).info().attempt, job.fetch().files, lines("r")) == (0, ["r"], ["done"])

    job = own.submit(f"{flags} --rerunnable false 'echo in; sleep 600'")
    until(job.output)
    kill(own.agent_pid("node1"))
    own.api.set_parameters({"HeartbeatInterval": 0.2})
    assert job.wait(60).state is JobState.FAILED
    assert list(scratch.iterdir())
    own.run("hpc up")
    until(lambda: not list(scratch.iterdir()))

    for path in (own.home / "staging/out").iterdir():
        os.utime(path, (0, 0))
    own.api.set_parameters({"HeartbeatInterval": 30})
    until(lambda: not kept(own))
