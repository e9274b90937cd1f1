import psutil
import pytest

from kmx.system import memory


@pytest.mark.parametrize(
    ("membership", "root", "limit", "used", "unlimited"),
    [
        ("0::/job/step", "", "memory.max", "anon", "max"),
        ("5:cpu:/\n4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss", str(2**63)),
    ],
)
def test_smallest_enclosing_cgroup_limit_applies(tmp_path, monkeypatch, membership, root, limit, used, unlimited):
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "membership")
    assert 5000 < memory.get_available_memory() <= psutil.virtual_memory().total
    (tmp_path / "membership").write_text(membership)
    for level, value in [("job", "5000"), ("job/step", unlimited)]:
        (directory := tmp_path / root / level).mkdir(parents=True)
        (directory / limit).write_text(f"{value}\n")
        (directory / "memory.stat").write_text(f"file 3000\n{used} 1200\n")
    assert memory.get_available_memory() == 3800
