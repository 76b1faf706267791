#!/bin/sh
# preload.sh HOST_OS: imports ./archives/*.tar into ./containerd, with the host OS's own containerd.
# Run it in new mount, network and PID namespaces, which take the mounts and the daemon with them.
set -eu
mkdir root upper work containerd
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root
mkdir -p root/var/lib/containerd
mount --bind containerd root/var/lib/containerd
mount --bind archives root/mnt
mount -t proc proc root/proc
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >root/etc/containerd/config.toml
unset TMPDIR XDG_RUNTIME_DIR
export PATH="$PATH:/usr/sbin:/usr/bin"

chroot root containerd --log-level error &
for _ in $(seq 300); do
  [ -S root/run/containerd/containerd.sock ] || sleep 0.1
done
for archive in archives/*.tar; do
  chroot root ctr --namespace k8s.io images import --discard-unpacked-layers "/mnt/${archive##*/}"
done
kill $!
wait
