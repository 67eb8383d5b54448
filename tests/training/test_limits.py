import pytest

from dfnets._limits import container_limit

V1 = "5:cpu,cpuacct:/other\n4:memory:/job/step\n"


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/\n", {"memory.max": "500\n"}, 500),
        ("0::/\n", {"memory.max": "max\n"}, None),
        ("0::/job/step\n", {"job/memory.max": "300", "job/step/memory.max": "max"}, 300),
        ("0::/job/step\n", {"job/memory.max": "300", "job/step/memory.max": "200"}, 200),
        ("0::/job\n", {"other/memory.max": "100"}, None),
        (V1, {"memory/job/memory.limit_in_bytes": "400", "memory/other/memory.max": "1"}, 400),
        (V1 + "0::/\n", {"memory/memory.limit_in_bytes": "600"}, 600),  # as Docker mounts it
    ],
)
def test_the_lowest_limit_of_the_enclosing_cgroups_counts(groups, files, limit, tmp_path):
    assert container_limit(tmp_path) is None
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert container_limit(tmp_path) == limit
