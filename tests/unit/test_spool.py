import os

import msgspec
import pytest

from packhorse.agent import journal
from packhorse.agent.capture import Capture
from packhorse.agent.spool import Spool
from packhorse.model.journal import Closed, Closure, Started
from packhorse.protocol.messages import Assign


def assign(lease):
    fields = msgspec.structs.fields(Assign)
    blank = {f.name: f.type() if callable(f.type) else None for f in fields}
    return Assign(**blank | {"lease": lease})


@pytest.mark.parametrize("rubbish", [journal.frame(Started(2.0))[:-1], b"\0" * 100])
@pytest.mark.parametrize("rebooted", [False, True])
def test_a_torn_journal_is_reported_as_far_as_it_is_whole(tmp_path, rubbish, rebooted):
    fd = Spool(tmp_path).create(assign(7))
    journal.append(fd, journal.frame(Started(1.0)) + rubbish)
    os.close(fd)
    if rebooted:
        (path,) = tmp_path.glob("journals/7.*")
        path.rename(path.with_suffix(".an-earlier-boot"))

    successor = Spool(tmp_path)
    successor.rewind(7, 0)
    (first,), (second,) = successor.collect(), successor.collect()
    closure = Closure.LOST if rebooted else Closure.INTERRUPTED
    assert (first.entries, second.entries) == ([Started(1.0)], [Closed(closure)])
    assert (second.start, successor.collect()) == (first.end, [])


@pytest.mark.parametrize("size", [0, 10, 11, 4106, 4107, 100_000])
def test_output_is_whole_until_something_must_be_cut(size):
    data, capture = bytes(n % 251 for n in range(size)), Capture(10)
    for start in range(0, size, 999):
        capture.add(data[start : start + 999])
    capture.close()
    kept = capture.take().data
    assert (capture.total_bytes, capture.dropped_bytes) == (size, max(0, size - 4106))
    assert kept == data or (kept[:10], kept[-4096:]) == (data[:10], data[-4096:])
    assert (kept == data) == (size <= 4106)
