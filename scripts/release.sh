#!/usr/bin/env bash
# Builds target/dist/threadkeep-VERSION-TARGET.tar.gz and its checksum, and tries the archive's binary
# outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

most_bytes=35000000
target=${CARGO_TARGET_DIR:-$PWD/target}

cargo build --release --locked -p threadkeep
(cd editors/vscode && npm run package)
binary=$target/release/threadkeep
name=threadkeep-$("$binary" --version | cut -d' ' -f2)-$(rustc --print host-tuple)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/$name/protocol" "$scratch/unpacked" "$target/dist"
cp -R "$binary" editors/vscode/dist/threadkeep.vsix README.md CHANGELOG.md docs "$scratch/$name"
cp protocol/README.md "$scratch/$name/protocol"
tar -C "$scratch" -czf "$scratch/$name.tar.gz" "$name"

tar -C "$scratch/unpacked" -xzf "$scratch/$name.tar.gz"
(cd "$scratch/unpacked" && "./$name/threadkeep" demo >/dev/null)
bytes=$(wc -c <"$binary")
if ((bytes >= most_bytes)); then
  echo "the binary has $bytes bytes, and must stay under $most_bytes" >&2
  exit 1
fi

mv "$scratch/$name.tar.gz" "$target/dist"
(cd "$target/dist" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$target/dist/$name.tar.gz (binary: $bytes bytes)"
