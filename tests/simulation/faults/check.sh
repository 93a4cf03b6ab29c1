#!/bin/sh
# Shows that the simulation can fail: puts each fault into a copy of the tree, and prints the seed that catches it.
# Takes the patches to try, or else tries all.
set -eu

root=$(cd "$(dirname "$0")/../../.." && pwd)
[ $# -gt 0 ] || set -- "$root"/tests/simulation/faults/*.patch
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
# Not the usual target, where cargo could take a faulty build for a fresh one.
export CARGO_TARGET_DIR="$root/target/faults"
unset SIMULATION_SEED SIMULATION_HISTORIES

simulation() {
    (cd "$copy" && cargo test --quiet -p operator-tests --test simulation "$@") >"$copy/log" 2>&1
}

(cd "$root" && git ls-files -z | xargs -0 tar -cf -) | tar -xmf - -C "$copy"
missed=0
for fault; do
    name=$(basename "$fault" .patch)
    patch -s -p1 -d "$copy" <"$fault"
    simulation --no-run || { cat "$copy/log"; echo "$name: does not build"; exit 2; }
    if ! simulation the_promises_hold && caught=$(grep -m1 '^SIMULATION_SEED=' "$copy/log"); then
        echo "$name: caught by $caught"
    else
        echo "$name: NOT caught"
        missed=1
    fi
    patch -s -R -p1 -d "$copy" <"$fault"
done
exit $missed
