#!/usr/bin/env bash
# Builds refit as one static file, and prints its path. IMAGE_PROFILE names cargo's profile, and
# RELEASE_TAG the version that the program says it is.
set -euo pipefail
cd "$(dirname "$0")/.."

profile=${IMAGE_PROFILE:-release}
# Some build scripts watch the variables that an outer cargo sets, and would run again.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}"
export REFIT_RELEASE=${RELEASE_TAG:+${RELEASE_TAG#v}}
"${CARGO:-cargo}" rustc --locked --package refit --bin refit --profile "$profile" -- -C target-feature=+crt-static
[[ $profile != dev ]] || profile=debug
realpath "${CARGO_TARGET_DIR:-target}/$profile/refit"
