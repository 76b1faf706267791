#!/bin/sh
# Every program on the agent's PATH is a link to this. It confines the package managers to the scratch root
# beside it, and stands in for systemd, so that nothing here can update or reboot the machine that runs the tests.
set -eu
here=${0%/*} program=${0##*/}
root=$here/root
agents_path=$PATH
read -r PATH <"$here/real-path"
export HOME="$here" TMPDIR="$here/tmp" APT_CONFIG="$here/apt.conf"
echo "$program $*" >>"$here/calls"

# rpm changes its root, which needs no privilege in a user namespace.
as_root() {
  [ "$(id -u)" = 0 ] || set -- unshare --map-root-user "$@"
  exec "$@"
}

case $program in
  apt-get | apt-cache | apt-mark | curl) exec "$program" "$@" ;;
  dpkg) exec dpkg --root="$root" --log="$root/dpkg.log" --force-not-root,bad-path,script-chrootless "$@" ;;
  dpkg-query) exec dpkg-query --admindir="$root/var/lib/dpkg" "$@" ;;
  rpm) as_root rpm --root "$root" "$@" ;;
  zypper)
    export ZYPP_CONF="${ZYPP_CONF:-$root/etc/zypp/zypp.conf}" ZYPP_LOGFILE=/dev/null ZYPP_LOCKFILE_ROOT="$root"
    as_root zypper --root "$root" "$@"
    ;;
  dnf)
    as_root dnf --installroot="$root" --releasever=1 --noplugins --config="$root/etc/dnf/dnf.conf" \
      --setopt=reposdir="$root/etc/yum.repos.d" "$@"
    ;;
  transactional-update) ;;
  getent) [ "$*" = "ahosts -- api.test" ] && echo "127.0.0.1       STREAM api.test" ;;
  systemctl)
    [ "$1" = is-active ] || exit 0
    [ "$2" != kubelet.service ] || exec test ! -e "$here/kubelet-crashes"
    flock --nonblock "$here/unit.lock" true || exec echo active
    echo inactive
    exit 3
    ;;
  systemd-run)
    settings=
    while [ "$1" != -- ]; do
      case $1 in --setenv=*) settings="$settings ${1#*=}" ;; esac
      shift
    done
    shift
    case $settings in *" PATH=$agents_path"*) ;; *) exit 1 ;; esac
    # Like a unit, it has none of the caller's environment, and outlives the caller's process group.
    # shellcheck disable=SC2016,SC2086
    exec setsid --fork --wait sh -c 'echo $$ >"$0"; exec "$@"' "$here/unit.pid" \
      flock --nonblock "$here/unit.lock" env -i $settings "$@"
    ;;
  *) exit 127 ;;
esac
