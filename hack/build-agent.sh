#!/usr/bin/env bash
# Builds refit-agent as one static file, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

# Some build scripts watch the variables that an outer cargo sets, and would run again.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}"
# keepalived starts the agent every few seconds for its own check. Seeding from the kernel alone keeps that cheap.
export AWS_LC_SYS_NO_JITTER_ENTROPY=1
"${CARGO:-cargo}" rustc --package refit-agent --bin refit-agent --profile agent -- -C target-feature=+crt-static
realpath "${CARGO_TARGET_DIR:-target}/agent/refit-agent"
