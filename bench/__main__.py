"""Measures app-server binaries against a scripted model, in a network that has only loopback."""

import argparse
import asyncio
import os
import random
import signal
import sys
from pathlib import Path

from . import agents, compare, growth, interfaces, processes
from .errors import BenchError
from .isolation import enter_private_network
from .qemu.kernel import kernel
from .qemu.power import power
from .soak.kills import kills
from .soak.run import soak


def executable(text: str) -> Path:
    path = Path(text).resolve()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return path


def number(text: str, least: float, most: float) -> float:
    if not least <= (value := float(text)) <= most:
        raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
    return value


def scale(text: str) -> float:
    return number(text, 0.1, 10)


def minutes(text: str) -> float:
    return number(text, 1, 24 * 60)


def files(text: str) -> int:
    return int(number(text, 100, 1_000_000))


def count(text: str) -> int:
    return int(number(text, 1, 1_000_000))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose)
        added.add_argument("ours", type=executable, help="the threadkeep binary")
        return added

    comparing = command("compare", "run the same work through two binaries")
    comparing.add_argument("other", type=executable, nargs="?", help="any other app-server binary")
    comparing.add_argument(
        "--repository", type=Path, action="append", default=[], help="also work in a clone of this one"
    )
    timing = command("interfaces", "time each feature through each interface")
    timing.add_argument("repository", type=Path, help="work in a clone of this one")
    growing = command("growth", "run work at two sizes, a factor of ten apart")
    growing.add_argument("--scale", type=scale, default=1, help="multiplies every size (default 1)")
    for subparser, names in (comparing, list(compare.SCENARIOS)), (growing, list(growth.SCENARIOS)):
        subparser.add_argument("--only", nargs="+", choices=names, default=names, help="scenarios to run")
    delegating = command("agents", "run a parent with 20 children in worktrees")
    delegating.add_argument("--files", type=files, default=agents.FILES, help="default 30,000")
    soaking = command("soak", "run mixed work with faults and kills, then check what is left")
    soaking.add_argument("--minutes", type=minutes, default=20, help="default 20")
    soaking.add_argument("--repository", type=Path, help="work in clones of this one")
    killing = command("kills", "run the same work while the daemon is killed again and again")
    killing.add_argument("--kills", type=count, default=10_000, help="default 10,000")
    cutting = command("power", "run the same work in QEMU, and cut its power again and again")
    cutting.add_argument("--cuts", type=count, default=50, help="default 50")
    testing = commands.add_parser("kernel", help="run the sandbox's tests in QEMU")
    testing.add_argument("tests", type=executable, help="the binary of crates/sandbox/tests/sandbox")
    for subparser in soaking, killing, cutting:
        subparser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default random")
    return parser.parse_args()


async def run(arguments: argparse.Namespace) -> None:
    match arguments.command:
        case "compare":
            await compare.run(
                arguments.ours,
                arguments.other,
                arguments.only,
                [path.resolve() for path in arguments.repository],
            )
        case "interfaces":
            await interfaces.run(arguments.ours, arguments.repository.resolve())
        case "growth":
            await growth.run(arguments.ours, arguments.only, arguments.scale)
        case "agents":
            await agents.run(arguments.ours, arguments.files)
        case "soak":
            source = arguments.repository and arguments.repository.resolve()
            await soak(arguments.ours, arguments.minutes * 60, arguments.seed, source)
        case "kills":
            await kills(arguments.ours, arguments.kills, arguments.seed)
        case "power":
            await power(arguments.ours, arguments.cuts, arguments.seed)
        case "kernel":
            await kernel(arguments.tests)


async def run_until_signalled(arguments: argparse.Namespace) -> None:
    """Cancelling ends the servers and removes the scratch folder, and a second signal cannot cut that short."""
    running = asyncio.create_task(run(arguments))
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
    await running


def main() -> None:
    arguments = parse_arguments()
    processes.limit_open_files(None)
    try:
        enter_private_network()
        processes.adopt_orphans()
        asyncio.run(run_until_signalled(arguments))
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except asyncio.CancelledError:
        sys.exit("bench: stopped by a signal")


main()
