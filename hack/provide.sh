#!/usr/bin/env bash
# Provides what the lints, the tests and the lab run, and prints the folder that holds it.
#
#   provide.sh kubernetes VERSION   kubeadm, kubelet, kubectl and the control plane
#   provide.sh etcd                 etcd, for the management API server
#   provide.sh seaweedfs            weed, an S3 server for the tests of snapshots
#   provide.sh age                  age and age-keygen, which must open snapshots as refit does
#   provide.sh promtool             promtool, which checks the alert rules: from PATH, or Debian's
#   provide.sh cargo-deny           cargo-deny, which checks the dependencies
#   provide.sh host-os              the Debian tree that lab hosts boot (needs root)
#   provide.sh packages NAME...     system packages: installs them, or says how; prints nothing
#   provide.sh cache                where all this is kept
#
# Binaries come from PATH if the right version is there, else from conda-forge if micromamba, mamba or
# conda is installed, else from the projects' own releases, checked against their published checksums.
set -euo pipefail

cache=${REFIT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/refit}
kubernetes_releases=${REFIT_KUBERNETES_RELEASES:-https://dl.k8s.io/release}
etcd_releases=${REFIT_ETCD_RELEASES:-https://github.com/etcd-io/etcd/releases/download}
etcd_release=v3.5.21
seaweedfs_releases=${REFIT_SEAWEEDFS_RELEASES:-https://github.com/seaweedfs/seaweedfs/releases/download}
# Exactly this one, since another may listen on ports that the tests do not know to close.
seaweedfs_release=4.18
cargo_deny_releases=${REFIT_CARGO_DENY_RELEASES:-https://github.com/EmbarkStudios/cargo-deny/releases/download}
# Exactly this one, since the format of deny.toml changes between releases.
cargo_deny_release=0.19.0
kubernetes_programs=(kubeadm kubectl kubelet kube-apiserver kube-controller-manager kube-proxy kube-scheduler)
host_packages=systemd,systemd-sysv,dbus,cloud-init,containerd,runc,keepalived,iproute2,iptables,curl
host_packages+=,containernetworking-plugins,etcd-server,etcd-client,procps,busybox-static,conntrack

say() { echo "provide: $*" >&2; }
die() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "Kubernetes is not tested on $(uname -m): use an x86_64 or aarch64 machine" ;;
  esac
}

installed() {
  case $1 in
    iproute2) has ip ;;
    createrepo-c) has createrepo_c ;;
    rpm) has rpm && has rpmbuild ;;
    util-linux) has flock && has unshare && has nsenter ;;
    python3-yaml) python3 -c 'import yaml' 2>/dev/null || /usr/bin/python3 -c 'import yaml' 2>/dev/null ;;
    debian-archive-keyring) [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] ;;
    *) has "$1" ;;
  esac
}

packages() {
  local name missing=()
  for name; do installed "$name" || missing+=("$name"); done
  ((${#missing[@]})) || return 0
  has apt-get || die "install what Debian calls ${missing[*]} with this system's package manager, then try again"
  ((EUID == 0)) || die "missing ${missing[*]}: run 'sudo apt-get install ${missing[*]}', then try again"
  say "installing ${missing[*]}"
  # One unreachable source fails the update, yet the others may have all that is needed.
  apt-get update -qq >&2 || true
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

download() {
  packages curl
  curl --fail --silent --show-error --location --retry 2 --connect-timeout 20 --max-time 900 --output "$2" "$1" ||
    die "cannot download $1: check the network, or install micromamba"
}

# verify FILE SUM [PROGRAM]
verify() {
  [[ $("${3:-sha256sum}" <"$1") == "$2  -" ]] || die "${1##*/} does not match its published checksum; nothing was kept"
}

# from_conda DIR PACKAGE...
from_conda() {
  local dir=$1 tool
  shift
  [[ ${REFIT_CONDA:-yes} != no ]] || return 1
  for tool in micromamba mamba conda; do
    has "$tool" || continue
    say "fetching $* from conda-forge"
    "$tool" create --yes --quiet --prefix "$dir/conda" --override-channels --channel conda-forge "$@" >&2 ||
      die "$tool could not install $*: set REFIT_CONDA=no to download the project's own release instead"
    ln -s conda/bin "$dir/bin" || exit
    return 0
  done
  return 1
}

version_of() {
  case $1 in
    kubeadm) kubeadm version --output short ;;
    kubectl) kubectl version --client ;;
    *) "$1" --version ;;
  esac 2>/dev/null | grep -Eo -m1 '[0-9]+\.[0-9]+\.[0-9]+'
}

# from_path DIR VERSION_PATTERN PROGRAM...
from_path() {
  local dir=$1 pattern=$2 program
  shift 2
  for program; do
    has "$program" && [[ $(version_of "$program") =~ ^$pattern$ ]] || return 1
  done
  # Copies, so that the next system upgrade does not change what the cache holds.
  mkdir "$dir/bin" || exit
  for program; do cp "$(command -v "$program")" "$dir/bin/" || exit; done
}

get_kubernetes() {
  local dir=$1 version=$2 program url
  from_path "$dir" "${version//./\\.}" "${kubernetes_programs[@]}" && return
  from_conda "$dir" "kubernetes-server==$version" "kubernetes-client==$version" && return
  say "downloading Kubernetes $version"
  mkdir "$dir/bin"
  for program in "${kubernetes_programs[@]}"; do
    url=$kubernetes_releases/v$version/bin/linux/$(architecture)/$program
    download "$url" "$dir/bin/$program"
    download "$url.sha256" "$dir/sum"
    verify "$dir/bin/$program" "$(cut -d' ' -f1 "$dir/sum")"
    chmod +x "$dir/bin/$program"
  done
}

get_etcd() {
  local dir=$1 name
  from_path "$dir" '3\.[4-9]\.[0-9]+' etcd && return
  from_conda "$dir" 'etcd>=3.4.16' && return
  say "downloading etcd $etcd_release"
  name=etcd-$etcd_release-linux-$(architecture)
  download "$etcd_releases/$etcd_release/$name.tar.gz" "$dir/$name.tar.gz"
  download "$etcd_releases/$etcd_release/SHA256SUMS" "$dir/sums"
  verify "$dir/$name.tar.gz" "$(grep -F " $name.tar.gz" "$dir/sums" | cut -d' ' -f1)"
  mkdir "$dir/bin"
  tar --extract --no-same-owner --file "$dir/$name.tar.gz" --directory "$dir/bin" --strip-components 1 "$name/etcd"
  rm "$dir/$name.tar.gz"
}

get_seaweedfs() {
  local dir=$1 name
  from_conda "$dir" "seaweedfs==$seaweedfs_release" && return
  say "downloading SeaweedFS $seaweedfs_release"
  name=linux_$(architecture).tar.gz
  download "$seaweedfs_releases/$seaweedfs_release/$name" "$dir/$name"
  # The project publishes no other checksum.
  download "$seaweedfs_releases/$seaweedfs_release/$name.md5" "$dir/sum"
  verify "$dir/$name" "$(cut -d' ' -f1 "$dir/sum")" md5sum
  mkdir "$dir/bin"
  tar --extract --no-same-owner --file "$dir/$name" --directory "$dir/bin" weed
  rm "$dir/$name"
}

get_age() {
  has age || ! from_conda "$1" age || return 0
  packages age
  mkdir "$1/bin"
  cp "$(command -v age)" "$(command -v age-keygen)" "$1/bin/"
}

get_promtool() {
  local dir=$1 package=prometheus
  from_path "$dir" '[23]\.[0-9]+\.[0-9]+' promtool && return
  # conda-forge's Prometheus comes without it.
  has apt-get || die "install promtool, which comes with Prometheus, then try again"
  ((EUID != 0)) || apt-get update -qq >&2 || true
  # Debian 13 has it in a package of its own.
  [[ $(apt-cache show promtool 2>/dev/null) != *Filename:* ]] || package=promtool
  say "unpacking promtool from the package $package"
  # Not installed, since that would start a Prometheus server.
  (cd "$dir" && apt-get download -qq -o APT::Sandbox::User=root "$package" >&2) ||
    die "cannot download the package $package: run 'sudo apt-get update', then try again"
  mkdir "$dir/bin"
  dpkg-deb --fsys-tarfile "$dir"/*.deb |
    tar --extract --no-same-owner --directory "$dir/bin" --strip-components 3 ./usr/bin/promtool
  rm "$dir"/*.deb
}

get_cargo_deny() {
  local dir=$1 name
  from_path "$dir" "${cargo_deny_release//./\\.}" cargo-deny && return
  from_conda "$dir" "cargo-deny==$cargo_deny_release" && return
  say "downloading cargo-deny $cargo_deny_release"
  name=cargo-deny-$cargo_deny_release-$(uname -m)-unknown-linux-musl
  download "$cargo_deny_releases/$cargo_deny_release/$name.tar.gz" "$dir/$name.tar.gz"
  download "$cargo_deny_releases/$cargo_deny_release/$name.tar.gz.sha256" "$dir/sum"
  verify "$dir/$name.tar.gz" "$(cut -d' ' -f1 "$dir/sum")"
  mkdir "$dir/bin"
  tar --extract --no-same-owner --file "$dir/$name.tar.gz" --directory "$dir/bin" --strip-components 1 "$name/cargo-deny"
  rm "$dir/$name.tar.gz"
}

get_host_os() {
  ((EUID == 0)) || die "the hosts' operating system can only be built as root"
  packages mmdebstrap debian-archive-keyring
  say "building the hosts' operating system, Debian 13 (about a minute, once)"
  # In a mount namespace of its own, so that an interrupted build leaves nothing mounted.
  unshare --mount mmdebstrap --quiet --variant=minbase --include="$host_packages" trixie "$1/root" >&2
}

# cached NAME RESULT COMMAND [ARGUMENT...]: fills the cache's folder NAME once, and prints its RESULT.
cached() {
  local dir=$cache/$1 result=$2 command=$3
  shift 3
  if [[ ! -e $dir/complete ]]; then
    packages util-linux
    mkdir -p "$cache"
    exec 9>"$dir.lock"
    flock 9
  fi
  # Again, since another run may have filled it while this one waited for the lock.
  if [[ ! -e $dir/complete ]]; then
    rm -rf --one-file-system "$dir"
    mkdir "$dir"
    unfinished=$dir
    trap 'rm -rf --one-file-system "$unfinished"' EXIT
    "$command" "$dir" "$@"
    touch "$dir/complete"
    trap - EXIT
  fi
  echo "$dir/$result"
}

[[ $(uname -s) == Linux ]] || die "the tests and the lab run on Linux only"
case ${1:-} in
  kubernetes)
    [[ ${2:-} =~ ^v?([0-9]+\.[0-9]+\.[0-9]+)$ ]] || die "'${2:-}' is not a Kubernetes version such as 1.34.3"
    cached "kubernetes-${BASH_REMATCH[1]}" bin get_kubernetes "${BASH_REMATCH[1]}"
    ;;
  etcd) cached etcd bin get_etcd ;;
  seaweedfs) cached "seaweedfs-$seaweedfs_release" bin get_seaweedfs ;;
  age) cached age bin get_age ;;
  promtool) cached promtool bin get_promtool ;;
  cargo-deny) cached "cargo-deny-$cargo_deny_release" bin get_cargo_deny ;;
  host-os) cached "host-os-$(cksum <<<"$host_packages" | cut -d' ' -f1)" root get_host_os ;;
  packages) packages "${@:2}" ;;
  cache) echo "$cache" ;;
  *) die "usage: $0 kubernetes VERSION | etcd | seaweedfs | age | promtool | cargo-deny | host-os | packages NAME... | cache" ;;
esac
