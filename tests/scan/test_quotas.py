"""The default number of threads stays within a control group's quota, on a mocked Linux."""

import os

import pytest

from gramfit.parallel import cores


def version_2(group, quota):
    return {f"sys/fs/cgroup/{group}/cpu.max": f"{quota} 100000\n"}


def version_1(group, quota):
    folder = f"sys/fs/cgroup/cpu/{group}"
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


# What /proc/self/cgroup says, the groups' files, and the cores that this leaves of 64.
MACHINES = {
    "no control groups": (None, {}, 64),
    "v2 container": ("0::/", version_2("", 200_000), 2),
    "v2 without a quota": ("0::/", version_2("", "max"), 64),
    "a fraction rounds up": ("0::/", version_2("", 50_000), 1),
    "more than the machine has": ("0::/", version_2("", 10_000_000), 64),
    "v2 service": ("0::/a.slice/job:1", version_2("a.slice/job:1", 200_000), 2),
    "a tighter parent": ("0::/a/b", version_2("a", 300_000) | version_2("a/b", 800_000), 3),
    "a parent alone": ("0::/a/b", version_2("a", 300_000) | version_2("a/b", "max"), 3),
    "another's quota": ("0::/a", version_2("b", 200_000), 64),
    "v1 container": ("4:cpu,cpuacct:/docker/f00\n3:cpuset:/", version_1("", 200_000), 2),
    "v1 without a quota": ("1:cpu:/", version_1("", -1), 64),
    "v1 service": ("2:cpuacct,cpu:/a\n0::/b", version_1("", -1) | version_1("a", 250_000), 3),
    "another controller's group": ("2:cpuset:/a\n1:cpu:/\n0::/a", version_1("a", 200_000), 64),
}


@pytest.mark.parametrize(("groups", "files", "expected"), MACHINES.values(), ids=MACHINES)
def test_the_default_respects_every_quota(groups, files, expected, tmp_path, monkeypatch):
    for name, text in (files | ({"proc/self/cgroup": f"{groups}\n"} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def under_tmp_path(first, *rest):
        return tmp_path.joinpath(first[1:], *rest) if first[:1] == "/" else type(tmp_path)(first)

    monkeypatch.setattr(cores, "Path", under_tmp_path)
    monkeypatch.setattr(cores, "_core_quotas", cores._core_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.usable_cores() == expected
