#!/usr/bin/env bash
# Writes the Dockerfile's image as an OCI archive, with no daemon and no root, and prints its path.
# With the argument `agent`, the image of refit-agent. One binary always gives the same bytes.
#
# IMAGE_BINARY names a static program to pack in place of a fresh build. release.sh lists the other variables.
set -euo pipefail
binary=${IMAGE_BINARY:+$(realpath "$IMAGE_BINARY")}
cd "$(dirname "$0")/.."
# shellcheck source=hack/release.sh
source hack/release.sh

case ${1:-manager} in
  manager) program=refit builder=hack/build-manager.sh ;;
  agent) program=refit-agent builder=hack/build-agent.sh image=${image%:*}-agent:${image##*:} ;;
  *) die "usage: $0 [manager|agent]" ;;
esac
[[ $binary ]] || binary=$($builder)
headers=$(LC_ALL=C readelf --file-header --program-headers "$binary") || die "$binary is not a Linux program"
[[ $headers != *INTERP* ]] || die "$binary needs libraries, and the image has none: build it with $builder"
case $headers in
  *X86-64*) architecture=amd64 ;;
  *AArch64*) architecture=arm64 ;;
  *) die "$binary is for neither x86_64 nor aarch64" ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/root" "$work/archive/blobs/sha256"
media=application/vnd.oci.image

# pack FOLDER MODE NAME...: a tar that holds nothing of this machine or this moment.
pack() { tar --create --directory "$1" --mode="$2" --format=ustar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "${@:3}"; }
digest() { sha256sum <"$1" | cut -d' ' -f1; }

# blob TYPE: stores its input, and prints the fields that describe it.
blob() {
  local sum size
  cat >"$work/blob" && sum=$(digest "$work/blob") && size=$(wc -c <"$work/blob") &&
    mv "$work/blob" "$work/archive/blobs/sha256/$sum" &&
    printf '"mediaType":"%s","digest":"sha256:%s","size":%d' "$media.$1" "$sum" "$size"
}

cp "$binary" "$work/root/$program"
pack "$work/root" 0555 "$program" >"$work/layer.tar"
layer=$(gzip --no-name <"$work/layer.tar" | blob layer.v1.tar+gzip)
config=$(blob config.v1+json <<EOF
{"architecture":"$architecture","os":"linux",
 "config":{"User":"65532:65532","Entrypoint":["/$program"],
  "Labels":{"org.opencontainers.image.version":"$tag","org.opencontainers.image.licenses":"Apache-2.0"}},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$work/layer.tar")"]}}
EOF
)
manifest=$(blob manifest.v1+json <<EOF
{"schemaVersion":2,"mediaType":"$media.manifest.v1+json","config":{$config},"layers":[{$layer}]}
EOF
)

cat >"$work/archive/index.json" <<EOF
{"schemaVersion":2,"mediaType":"$media.index.v1+json","manifests":[{$manifest,
 "platform":{"architecture":"$architecture","os":"linux"},
 "annotations":{"io.containerd.image.name":"$image","org.opencontainers.image.ref.name":"$image"}}]}
EOF
echo '{"imageLayoutVersion":"1.0.0"}' >"$work/archive/oci-layout"
pack "$work/archive" u=rwX,go=rX,a-s blobs index.json oci-layout >"$out/$program-$tag.oci.tar"
echo "$out/$program-$tag.oci.tar"
