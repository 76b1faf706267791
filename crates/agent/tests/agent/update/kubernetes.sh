#!/bin/sh
# Stands in for kubeadm and the kubelet. A test appends the line `main HERE MINOR`; with no minor, a package has it.
set -eu
PATH=/usr/bin:/bin
program=${0##*/}

main() {
  here=$1 version=v1.${2:-$(cat "$1/root/opt/$program")}.0
  manifests=$here/root/etc/kubernetes/manifests
  case $arguments in
    --version) echo "Kubernetes $version" ;;
    version*) echo "$version" ;;
    upgrade*) upgrade ;;
    *) echo "$program $arguments" >>"$here/calls" ;;
  esac
}

upgrade() {
  echo "kubeadm $version beside $("$here/kubelet" --version): $arguments" >>"$here/calls"
  cp "${arguments##* }" "$here/given"
  for name in kube-apiserver kube-controller-manager kube-scheduler; do
    [ ! -d "$manifests" ] || sed -i "s/:v1[.0-9]*/:$version/" "$manifests/$name.yaml"
    # shellcheck disable=SC1091
    [ ! -e "$here/midway" ] || . "$here/midway"
  done
  echo "$version" >"$here/root/var/lib/kubelet/config.yaml"
}

arguments=$*
