#!/usr/bin/env bash
# dist.sh PROGRAMS TARGET...: builds static programs into dist/TARGET. PROGRAMS is a list in one word.
#
# Zig is the C compiler and the linker for every target. Rust's standard library comes from rustup
# where that has it, and is built from source where not, or if FROM_SOURCE is set.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh

readonly MAX_AGENT_BYTES=4500000
tools=$PWD/target/cross
# Cross builds get a folder of their own. In a shared one, they and native builds would keep
# rebuilding each other's macros.
export CARGO_TARGET_DIR=$tools/build
programs=$1
shift

if [ ! -x "$tools/venv/bin/cargo-zigbuild" ]; then
    say "Installing zig and cargo-zigbuild with pip into target/cross."
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet ziglang==0.17.1 cargo-zigbuild==0.24.1
fi
export PATH=$tools/venv/bin:$PATH ZIG_GLOBAL_CACHE_DIR=$tools/zig ZIG_LOCAL_CACHE_DIR=$tools/zig

# Prints the folder of a copy of the toolchain that has the library's source.
toolchain_with_source() {
    local version sysroot copy
    version=$(rustc --version | cut -d ' ' -f 2) sysroot=$(rustc --print sysroot)
    copy=$tools/rust-$version
    if [ ! -d "$copy" ]; then
        have micromamba || die "rustup cannot add the target, and micromamba is not there to get rust-src instead"
        say "Installing rust-src $version from conda-forge into target/cross."
        rm -rf "$copy.new"
        micromamba create --yes --quiet --prefix "$copy.new" --channel conda-forge --no-deps "rust-src=$version" >&2
        cp -a "$sysroot/bin" "$sysroot/lib" "$copy.new"
        mv "$copy.new" "$copy"
    fi
    echo "$copy"
}

has_library() {
    [ -d "$(rustc --print sysroot)/lib/rustlib/$1" ] && return
    say "Trying to add the target $1 with rustup."
    rustup target add "$1" >/dev/null 2>&1
}

# Panic messages name each crate's files. Without this machine's folder, they take 20 kB less.
cargo fetch --locked --quiet
CARGO_ENCODED_RUSTFLAGS=$(printf -- '--remap-path-prefix=%s/=\x1f' "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*)
export CARGO_ENCODED_RUSTFLAGS=${CARGO_ENCODED_RUSTFLAGS%?}

for target in "$@"; do
    from_source=''
    if [ -n "${FROM_SOURCE:-}" ] || ! has_library "$target"; then from_source=$(toolchain_with_source); fi
    for program in $programs; do
        # Each program is built alone, or the agent would get the master's features of the libraries
        # that they share.
        build=(cargo-zigbuild rustc --locked --release --package "$program" --bin "$program" --target "$target")
        # The master needs those libraries to be fast, but the agent needs them to be small.
        [ "$program" != drupelet ] || build+=(--config 'profile.release.opt-level="z"')
        # LLVM turns repeated instructions into functions by default only on ARM.
        flags=()
        [[ $program != drupelet || $target != x86_64-* ]] ||
            flags=(-C llvm-args=-enable-machine-outliner -C llvm-args=-machine-outliner-reruns=1)
        if [ -z "$from_source" ]; then
            "${build[@]}" -- "${flags[@]}"
        else
            PATH=$from_source/bin:$PATH RUSTC_BOOTSTRAP=1 \
                "${build[@]}" -Zbuild-std=std,panic_abort -- -C link-self-contained=no "${flags[@]}"
        fi
        install -D "$CARGO_TARGET_DIR/$target/release/$program" "dist/$target/$program"
    done
    bytes=$(stat --format %s "dist/$target/drupelet")
    say "dist/$target/drupelet: $bytes bytes"
    [ "$bytes" -le $MAX_AGENT_BYTES ] || die "the agent is over its $MAX_AGENT_BYTES bytes"
done
