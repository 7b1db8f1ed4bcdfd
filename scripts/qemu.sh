#!/usr/bin/env bash
# Boots Debian 12's kernel, Linux 6.1, in QEMU. It runs the sandbox's tests there, and then cuts the power 50 times.
# It needs Debian 12 on x86-64 and its package qemu-system-x86, and no KVM. bench/README.md has the method.
#
#   scripts/qemu.sh [THREADKEEP SANDBOX_TESTS]    Cargo builds the two binaries unless they are given.
set -euo pipefail
if [ $# != 0 ] && [ $# != 2 ]; then
    echo "usage: $0 [THREADKEEP SANDBOX_TESTS]" >&2
    exit 2
fi
if ! command -v qemu-system-x86_64 > /dev/null; then
    echo "QEMU is missing: apt-get install --no-install-recommends qemu-system-x86" >&2
    exit 1
fi
threadkeep=${1:+$(realpath "$1")}
tests=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."

if [ $# = 0 ]; then
    cargo build --release
    threadkeep=target/release/threadkeep
    tests=$(cargo test --workspace --test sandbox --no-run --color never 2>&1 | tee /dev/stderr |
        sed -n 's/^ *Executable .*(\(.*\))$/\1/p')
fi

# The packages are only unpacked, since installing a kernel would change how this machine boots.
if [ ! -d target/qemu ]; then
    mkdir -p target
    packages=$(mktemp -d "$PWD/target/qemu.XXXXXX")
    trap 'rm -rf "$packages"' EXIT
    kernel=$(apt-cache depends linux-image-cloud-amd64 | grep -o -m1 'linux-image-6\.1\..*')
    (cd "$packages" && apt-get download "$kernel" busybox-static)
    for package in "$packages"/*.deb; do
        dpkg -x "$package" "$packages/files"
    done
    mv "$packages/files" target/qemu
fi

status=0
python3 -m bench kernel "$tests" || status=1
python3 -m bench power "$threadkeep" --cuts 50 || status=1
exit $status
