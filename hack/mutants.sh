#!/usr/bin/env bash
# Takes each safeguard out of a copy of the planner in turn, and fails unless the model tests then report its invariant.
set -euo pipefail
cd "$(dirname "$0")/.."

# A build folder of its own: cargo would take a mutant in the usual one for a fresh build of the checkout.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")/mutants
export CARGO_TARGET_DIR
copy=$CARGO_TARGET_DIR/source
rm -rf "$copy" && mkdir -p "$copy"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --target-directory="$copy"
cd "$copy"

# mutant NAME INVARIANT FILE OLD NEW
mutant() {
  local file=crates/planner/src/$3 original output
  original=$(<"$file")
  [[ $original == *"$4"* ]] || { echo "$file no longer has: $4" >&2 && exit 1; }
  printf '%s\n' "${original/"$4"/"$5"}" >"$file"
  output=$("${CARGO:-cargo}" test --locked --package refit-planner --test planner safety:: 2>&1) || true
  printf '%s\n' "$original" >"$file"
  grep -q "invariant $2:" <<<"$output" || { tail -n 30 <<<"$output" && echo "$1: not caught" >&2 && exit 1; }
  echo "$1: invariant $2 is reported broken. These fail:"
  sed -n 's/^test safety::\(.*\) \.\.\. FAILED$/  \1/p' <<<"$output"
}

mutant "Without the quorum guard" 1 control_plane/fitness.rs \
  'member.learner || rest.is_quorate()' 'true'
mutant "Without the claim's precondition" 4 model/write.rs \
  'server.object.resource_version() == version' 'true'
mutant "Without the surge limit" 3 control_plane/mod.rs \
  'if count < limit {' 'if count < limit + usize::from(rolling) {'
