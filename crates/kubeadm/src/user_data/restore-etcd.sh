#!/bin/sh
# Usage: restore-etcd.sh CONFIG COMMAND...
#
# Makes etcd's data directory from a snapshot, and only then runs COMMAND, which is `kubeadm init`
# with that configuration. Any process can read another's arguments, so neither the key nor the
# URL, which may be signed, is ever in one.

config=$1
shift
settings=${0%.sh}.conf
kubernetes=${REFIT_KUBERNETES_DIR:-/etc/kubernetes}
export LC_ALL=C

say() { echo "restore-etcd: $*"; }
die() { say "$@"; exit 1; }
setting() { sed -n "s/^$1=//p" "$settings"; }
# What kubeadm will start etcd with. Of a flag that is repeated, the last counts.
planned() { printf '%s\n' "$manifest" | sed -n "s/^[[:space:]]*$1//p" | tail -n 1; }
kube() { kubectl --kubeconfig "$kubernetes/admin.conf" --request-timeout 20s "$@"; }

# in_image PROGRAM ARGUMENT...: the image's own programs are of the version that will run.
in_image() {
  if [ -n "$(ctr --namespace k8s.io images list --quiet "name==\"$image\"" 2>/dev/null)" ]; then
    from_mounted_image "$@"
  else
    podman run --rm --network none --security-opt label=disable --volume "$work:$work" --entrypoint= "$image" "$@"
  fi
}
# They are static, and `ctr run` would ignore how the kubelet's runtime is set up.
from_mounted_image() {
  root=$(mktemp -d) && ctr --namespace k8s.io images mount "$image" "$root" >/dev/null || return
  program=$root/usr/local/bin/$1
  shift
  "$program" "$@"
  status=$?
  ctr --namespace k8s.io images unmount --rm "$root" >/dev/null && rmdir "$root"
  return $status
}
on_host() { "$@"; }

# Kubernetes' images of etcd 3.5 have no etcdutl, and from 3.6 on etcdctl cannot restore.
find_tool() {
  for place in in_image on_host; do
    for tool in etcdutl etcdctl; do
      $place $tool snapshot restore --help 2>&1 </dev/null | grep -q -e --bump-revision && return
    done
  done
  return 1
}

# The checksum vouches for the file and the key keeps it secret, so the server need not be trusted.
download() {
  setting url | sed 's/.*/url = "&"/' | curl -q --config - --silent --show-error --fail --globoff --insecure \
    --location --proto =http,https --connect-timeout 20 --speed-limit 1000 --speed-time 60 --output "$work/sealed"
}

restore() {
  find_tool || die "neither $image nor this host has an etcdutl or etcdctl with --bump-revision"
  until download; do
    say "the snapshot cannot be fetched; trying again in 10 seconds"
    sleep 10
  done
  setting key | openssl enc -d -aes-256-ctr -md sha256 -iter 1 -pass stdin -in "$work/sealed" -out "$work/snapshot.db" ||
    die "the snapshot cannot be decrypted"
  rm -f "$work/sealed"
  [ "$(sha256sum <"$work/snapshot.db")" = "$(setting sha256)  -" ] || die "the snapshot does not match its checksum"

  say "restoring with $tool ($place)"
  "$place" "$tool" snapshot restore "$work/snapshot.db" --data-dir "$work/data" --name "$name" \
    --initial-cluster "$name=$peer" --initial-advertise-peer-urls "$peer" --initial-cluster-token "$(setting id)" \
    --bump-revision "$(setting bump)" --mark-compacted </dev/null || die "$tool has failed"
  # A disk that is not cleaned with its host may hold the last of the old cluster.
  if [ -e "$data/member" ]; then
    mv "$data/member" "$data/member.before-$(setting id)" || exit
  fi
  mv "$work/data/member" "$data/member"
}

# A kubelet takes over a Node of its name, and with it another machine's provider ID, which cannot
# be changed. It registers only when it starts.
replace_old_node() {
  for pause in 0 2 5 10 20 30; do
    sleep "$pause"
    created=$(kube get node "$name" --ignore-not-found --output 'jsonpath={.metadata.creationTimestamp}') || continue
    if [ -n "$created" ] && [ "$(echo "$created" | tr -cd 0-9)" -ge "$began" ]; then
      return
    fi
    say "Node/$name is from the snapshot; registering anew"
    kube delete node "$name" --ignore-not-found --timeout 60s || continue
    systemctl restart kubelet && kubeadm init phase mark-control-plane --config "$config"
    return
  done
  return 1
}

[ ! -e "$kubernetes/manifests/etcd.yaml" ] || die "etcd has been set up on this host already"
began=$(date -u +%Y%m%d%H%M%S)
# This also pulls the images.
kubeadm init phase preflight --config "$config" || exit
manifest=$(kubeadm init phase etcd local --config "$config" --dry-run) || exit
name=$(planned '- --name=')
peer=$(planned '- --initial-advertise-peer-urls=')
data=$(planned '- --data-dir=')
image=$(planned 'image: ')
if [ -z "$name" ] || [ -z "$peer" ] || [ -z "$data" ] || [ -z "$image" ]; then
  die "kubeadm's manifest for etcd lacks its name, its peer URL, its data directory or its image"
fi
[ -z "$(planned '- --wal-dir=')" ] || die "etcd has a wal-dir, and a snapshot is restored to its data directory alone"

# Inside the data directory, where there is room for it.
work=$data/restore
(
  umask 077
  trap 'rm -rf "$work"' EXIT
  rm -rf "$work" && mkdir -p "$work" && restore
) || exit
"$@" && replace_old_node && rm -f "$settings"
