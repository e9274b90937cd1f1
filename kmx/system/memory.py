"""Query the available memory."""

from contextlib import suppress
from pathlib import Path

import psutil

_PROCESS_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller (cgroup v2, v1): the limit's file name, and the memory.stat key of non-reclaimable memory.
_CONTROLLER_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def get_available_memory() -> int:
    """Return the bytes that can be allocated without swapping, within all enclosing cgroup limits."""
    available = [psutil.virtual_memory().available]
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _CONTROLLER_FILES:
            limit_file, usage_key = _CONTROLLER_FILES[controller]
            cgroup = Path(group.lstrip("/"))
            for directory in (_CGROUP_ROOT / controller / level for level in (cgroup, *cgroup.parents)):
                # A level without a limit has no such file, or the file contains "max".
                with suppress(OSError, ValueError, KeyError):
                    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                    available.append(int((directory / limit_file).read_text()) - int(statistics[usage_key]))
    return max(0, min(available))
