"""Runs the sandbox's tests in the guest."""

import asyncio
import contextlib
import shlex
from pathlib import Path

from ..errors import require
from . import system

# The first two each run all other tests at one level, as root and as an ordinary user.
TESTS = ["at_the_best_level", "at_landlock", "at_full_strength_where_ci_is_set"]
MOST_SECONDS = 2 * 3600


async def kernel(tests: Path) -> None:
    command = shlex.join([tests.name, "--color=never", "--exact", *(f"levels::{name}" for name in TESTS)])
    with system.build(tests, f"cd /tmp; uname -srv; CI=1 {command}; busybox reboot -f\n") as built:
        qemu = await asyncio.create_subprocess_exec(
            *built.command(), stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
        assert qemu.stdout
        lines = []
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(MOST_SECONDS):
                    async for line in qemu.stdout:
                        lines.append(line.decode(errors="replace").rstrip())
                        print(lines[-1], flush=True)
        finally:
            with contextlib.suppress(ProcessLookupError):
                qemu.kill()
            await qemu.wait()
    verdict = f"test result: ok. {len(TESTS)} passed;"
    require(any(line.startswith(verdict) for line in lines), "the tests did not all pass")
