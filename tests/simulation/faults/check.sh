#!/bin/sh
# Shows that the simulation can fail: puts each fault into a copy of the tree, and prints the seed that catches it.
# Takes the patches to try, or else tries all.
set -eu

root=$(cd "$(dirname "$0")/../../.." && pwd)
[ $# -gt 0 ] || set -- "$root"/tests/simulation/faults/*.patch
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$root/target}"
unset SIMULATION_SEED
export SIMULATION_HISTORIES=all

# The dependencies are shared with the usual build. A setting of its own gives the faulty crate other file names, so
# that cargo never takes it for the real one.
simulation() {
    (cd "$copy" && cargo test --quiet --locked --config profile.dev.package.operator-core.codegen-units=255 \
        --workspace --test simulation "$@") >"$copy/log" 2>&1
}

(cd "$root" && git ls-files -z | xargs -0 tar -cf -) | tar -xf - -C "$copy"
missed=0
for fault; do
    name=$(basename "$fault" .patch)
    patch -s -p1 -d "$copy" <"$fault"
    simulation --no-run || { cat "$copy/log"; echo "$name: does not build"; exit 2; }
    # The second line of a patch names the histories that must catch it.
    histories=$(sed -n '2s/^Caught by: //p' "$fault")
    if ! simulation "$histories::the_promises_hold" && caught=$(grep -m1 '^SIMULATION_SEED=' "$copy/log"); then
        echo "$name: caught by $caught"
    else
        echo "$name: NOT caught"
        missed=1
    fi
    patch -s -R -p1 -d "$copy" <"$fault"
done
exit $missed
