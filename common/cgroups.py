"""The limits that Linux puts on this process's container or service."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cpu_quota(root: Path = Path("/")) -> float:
    """How many cores' time the process may use, or infinity. `root` holds `proc` and `sys`."""
    quotas = [math.inf]
    for folder in groups("cpu", root):
        words = _words(folder / "cpu.max")
        if not words:
            words = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        # Version 2 writes "max" for no quota, and version 1 writes -1.
        if len(words) == 2 and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def memory_limit(root: Path = Path("/")) -> float:
    """How many bytes the process may use, or infinity."""
    # Version 2 slows a process down at memory.high, and ends it at memory.max.
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    texts = (_text(folder / name).strip() for folder in groups("memory", root) for name in names)
    return min((int(text) for text in texts if text.isdigit()), default=math.inf)


def groups(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """The folders of the process's group and of those above it, whose limits all apply.

    Some may not exist: a container can have its own group mounted as the topmost.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree for all controllers, and names none.
        if not controllers or controller in controllers.split(","):
            tree = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (tree / each for each in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8", "surrogateescape")
    return ""
