"""The memory and CPU limits of this process's control groups, in cgroup v1 and v2."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def read_memory_limit(root: Path = _ROOT) -> float:
    """Return the lowest memory limit in bytes, or infinity. `root` holds `proc` and `sys`."""
    limits = []
    for directory in _list_cgroup_directories("memory", root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            tokens = _read_text(directory / name).split()
            if tokens and tokens[0].isdecimal():
                limits.append(int(tokens[0]))
    return min(limits, default=math.inf)


def read_cpu_limit(root: Path = _ROOT) -> float:
    """Return the lowest CPU quota in cores, or infinity. `root` holds `proc` and `sys`."""
    limits = []
    for directory in _list_cgroup_directories("cpu", root):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        tokens = [token for name in names for token in _read_text(directory / name).split()]
        # Without a quota, the first word is "max" in v2 and -1 in v1.
        if len(tokens) == 2 and all(token.isdecimal() and int(token) for token in tokens):
            limits.append(int(tokens[0]) / int(tokens[1]))
    return min(limits, default=math.inf)


def _list_cgroup_directories(controller: str, root: Path) -> Iterator[Path]:
    """Yield the directory of the process's cgroup and of each ancestor, whose limits apply too."""
    cgroup_by_file_system = {}
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_by_file_system["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read_text(root / "proc/self/mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        source_fields = source.split(" ")
        file_system = source_fields[0]
        options = source_fields[-1].split(",")
        cgroup = cgroup_by_file_system.get(file_system)
        if cgroup is None or (file_system == "cgroup" and controller not in options):
            continue
        # A container can have its own cgroup mounted as the root of the hierarchy.
        mount_root, mount_point = mount.split()[3:5]
        is_below_mount = cgroup.is_relative_to(mount_root) and ".." not in cgroup.parts
        relative = cgroup.relative_to(mount_root) if is_below_mount else PurePosixPath()
        for ancestor in (relative, *relative.parents):
            yield root / mount_point.lstrip("/") / ancestor


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:  # not Linux, or the controller is not enabled for this cgroup
        return ""
