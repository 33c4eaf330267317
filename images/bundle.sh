#!/usr/bin/env bash
# bundle.sh ROOT IMAGE VERSION KEY BUNDLE: signs a root filesystem as a bundle for `drupe upgrade os`.
# IMAGE is as in drupe-arm64. KEY is from `drupe release key`, with its certificate beside it.
set -euo pipefail
root=$1 image=$2 version=$3 key=$4 bundle=$5

content=$(mktemp -d "$(dirname "$root")/bundle.XXXXXX")
trap 'rm -rf "$content" "$bundle.new"' EXIT
ln "$root" "$content/root.img"
cat >"$content/manifest.raucm" <<END
[update]
compatible=$image
version=$version

[bundle]
format=verity

[image.rootfs]
filename=root.img
END
sign() {
    rm -f "$bundle.new"
    rauc bundle --mksquashfs-args="$2" --cert "${key%.*}.pem" --key "$key" \
        --signing-keyring "${key%.*}.pem" "$content" "$bundle.new" 2>"$content.log" >/dev/null || { cat "$content.log" >&2 && exit 1; }
    rm "$content.log"
    mv "$bundle.new" "$1"
}
# A board rebuilds this one from a delta. Compression would turn a small change into a large one.
sign "$bundle.uncompressed" '-noD -noF'
sign "$bundle" '-comp zstd -Xcompression-level 9 -b 1M'
