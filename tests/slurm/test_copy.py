from pathlib import Path


def test_a_user_copies_to_nodes_and_back_inside_allocations(alice):
    Path("data").write_text("data")
    alice.run("hpc copy send data %PACKHORSE_NODE%/ --nodes n[1-2]")
    alice.run("hpc copy gather %PACKHORSE_NODE%/data back --nodes n[1-2]")
    assert [Path("back", node, "data").read_text() for node in ("n1", "n2")] == ["data"] * 2
