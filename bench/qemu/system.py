"""A small system for the guest: Debian's kernel and BusyBox, and this machine's own shell, git and core tools."""

import contextlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import require
from ..rig import SCRATCH

# scripts/qemu.sh unpacks the two packages here.
PACKAGES = SCRATCH.parent / "qemu"
PROGRAMS = ["bash", "sh", "git", "git-upload-pack", "find", "xargs", "grep", "sed", "awk", "diff", "cmp"]
PROGRAMS += ["unshare", "setsid", "script", "tar"]
MODULES = ["virtio_pci", "virtio_blk", "virtio_net", "overlay", "unix_diag", "tcp_diag"]
# The kernel has drivers for NVMe and ext4 built in, so it needs no initial RAM disk.
BOOT_WORDS = "root=/dev/nvme0n1 rootwait ro init=/init console=ttyS0 quiet panic=-1"
# Time that is of no use under emulation. A busy host would also fail the check of the timer.
BOOT_WORDS += " mitigations=off cryptomgr.notests no_timer_check tsc=reliable"
INIT = f"""#!/usr/bin/bash
export PATH=/usr/bin HOME=/tmp
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
busybox mount -t devpts -o ptmxmode=666 devpts /dev/pts
busybox mount -t tmpfs tmpfs /dev/shm
busybox mount -t tmpfs tmpfs /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
busybox modprobe -a {" ".join(MODULES)}
busybox ip link set lo up
"""


@dataclass(frozen=True)
class System:
    kernel: Path
    image: Path

    def command(self, *disks: str) -> list[str]:
        """The guest's console is its standard output, and the disks are /dev/vda, /dev/vdb and so on."""
        words = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"]
        words += ["-accel", "tcg", "-m", "1G", "-kernel", str(self.kernel), "-append", BOOT_WORDS]
        words += ["-drive", f"id=system,if=none,format=raw,readonly=on,file={self.image}"]
        words += ["-device", "nvme,serial=system,drive=system"]
        # These are not NVMe too, because on QEMU's a cut cost a file that had been synced its last write.
        for disk in disks:
            words += ["-drive", f"if=virtio,format=raw,file={disk}"]
        return words


def output_of(*words: str | Path) -> str:
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{words[0]} failed: {done.stderr}")
    return done.stdout


def make_image(folder: Path, image: Path, megabytes: int) -> None:
    """With its tables written now, the guest's first mount writes nothing in the background."""
    options = ["-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"]
    output_of("/usr/sbin/mke2fs", "-q", "-t", "ext4", *options, "-d", folder, image, f"{megabytes}M")


@contextlib.contextmanager
def build(binary: Path, script: str, mount_point: Path | None = None) -> Iterator[System]:
    """The guest has `binary` in /usr/bin, and runs `script` once it is up."""
    kernels = sorted(PACKAGES.glob("boot/vmlinuz-*"))
    require(len(kernels) == 1, f"there is not one kernel in {PACKAGES}; scripts/qemu.sh puts it there")
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        top = Path(scratch, "top")
        _copy_programs(top, binary)
        _copy_modules(top, kernels[0].name.removeprefix("vmlinuz-"))
        for name in "proc", "sys", "dev", "tmp", "etc", "run", str(mount_point or "tmp").lstrip("/"):
            (top / name).mkdir(parents=True, exist_ok=True)
        (top / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/bash\nnobody:x:65534:65534::/:/bin/sh\n")
        (top / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
        (top / "init").write_text(INIT + script)
        (top / "init").chmod(0o755)
        size = sum(path.lstat().st_size for path in top.rglob("*"))
        make_image(top, Path(scratch, "system.img"), size * 5 // 4_000_000 + 100)
        shutil.rmtree(top)
        yield System(kernels[0], Path(scratch, "system.img"))


def _copy_programs(top: Path, binary: Path) -> None:
    for name in "bin", "lib", "lib64":
        (top / "usr" / name).mkdir(parents=True)
        (top / name).symlink_to(f"usr/{name}")
    core = [Path(line) for line in output_of("dpkg", "-L", "coreutils").splitlines() if "/bin/" in line]
    system = [*core, *(Path("/usr/bin", name) for name in PROGRAMS)]
    libraries = re.findall(r"(/\S+) \(0x", output_of("ldd", *system, binary))
    for path in {*system, *map(Path, libraries)}:
        (top / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, top / path.relative_to("/"))
    shutil.copytree("/usr/lib/git-core", top / "usr/lib/git-core", symlinks=True)
    (top / "usr/share/git-core/templates").mkdir(parents=True)
    for path in binary, next(PACKAGES.glob("**/bin/busybox")):
        shutil.copy(path, top / "usr/bin")


def _copy_modules(top: Path, release: str) -> None:
    """Only those that are wanted, with those that they name as needed, so that the table of them is short."""
    known = {path.stem.replace("-", "_"): path for path in PACKAGES.glob("**/*.ko")}
    folder = top / "lib/modules" / release
    folder.mkdir(parents=True)
    wanted = list(MODULES)
    for name in wanted:
        shutil.copy(known[name], folder)
        for needed in re.findall(rb"\0depends=([\w,-]+)", known[name].read_bytes()):
            wanted += needed.decode().replace("-", "_").split(",")
    output_of(top / "usr/bin/busybox", "depmod", "-b", top, release)
