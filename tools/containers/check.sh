#!/usr/bin/env bash
# Builds the images on podman, and runs drill.sh on them. Needs Debian 12, root and micromamba.
#
#   tools/containers/check.sh [FOLDER]
#
# FOLDER keeps the images, so that a second run builds only what has changed.
# Nothing is pulled: each public image has a stand-in, which is Debian with conda-forge's program.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
root=$(realpath "$here/../..")
work=$(realpath -m "${1:-${XDG_CACHE_HOME:-$HOME/.cache}/everseg-containers}")
say() { echo "[${SECONDS}s] $*"; }

# In namespaces of its own, every mount and process ends with this script.
if [ $$ != 1 ]; then
  mkdir -p "$work/tmp"
  exec flock "$work" unshare --mount --pid --kill-child --mount-proc "$0" "$work"
fi
cd "$work"
export TMPDIR=$work/tmp PATH=$work/tools/bin:$PATH DEBIAN_FRONTEND=noninteractive
export CONTAINERS_CONF=$work/containers.conf CONTAINERS_STORAGE_CONF=$work/storage.conf
: >build.log
logged() { "$@" >>build.log 2>&1 || { tail -40 build.log; return 1; }; }

say "programs"
packages=(podman runc netavark aardvark-dns catatonit iptables iproute2 debootstrap curl jq)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  logged apt-get update
  logged apt-get install -y --no-install-recommends "${packages[@]}"
fi
[ -x tools/bin/docker-compose ] || logged micromamba create -y -p "$work/tools" -c conda-forge docker-compose

mkdir -p run && mount -t tmpfs none run # Empty, so that podman forgets the last run's processes.
cat >storage.conf <<END
[storage]
driver = "overlay"
graphroot = "$work/storage"
runroot = "$work/run/storage"
END
cat >containers.conf <<END
[containers]
cgroups = "no-conmon"
default_ulimits = []
[engine]
runtime = "runc" # crun refuses hybrid cgroups
cgroup_manager = "cgroupfs"
compat_api_enforce_docker_hub = false
events_logger = "file"
lock_type = "file"
tmp_dir = "$work/run/libpod"
image_copy_tmp_dir = "$work/tmp"
[network]
network_backend = "netavark"
network_config_dir = "$work/run/networks"
END

# A build runs in a chroot on the host's network, so it adds no bridge and no firewall rule.
build() { logged podman build --pull-never --format docker --isolation chroot --network host "$@"; }

say "stand-ins for the public images"
if ! podman image exists debian-base; then
  rm -rf --one-file-system base
  logged debootstrap --variant=minbase --include=ca-certificates,wget bookworm base
  rm base/var/cache/apt/archives/*.deb
  cp /etc/ssl/certs/ca-certificates.crt base/etc/ssl/certs/ # A proxy may need the host's.
  tar -C base -c . | logged podman import - localhost/debian-base
  rm -rf --one-file-system base
fi
stand_in() { # IMAGE PACKAGE INSTRUCTION...: with the image's own minor version of the package
  local tag version
  tag=$(grep -ohE "\b$1:[0-9]+\.[^ ]+" "$root/Dockerfile" "$root/docker-compose.yml")
  version=$(grep -oE '[0-9]+\.[0-9]+' <<<"$tag" | head -1)
  podman image exists "$tag" && return
  rm -rf files
  logged micromamba create -y -p "$work/files/local" --relocate-prefix /usr/local --always-copy \
    -c conda-forge "$2=$version"
  printf '%s\n' 'FROM debian-base' 'COPY local /usr/local' \
    'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' "${@:3}" | build -t "$tag" -f - files
  rm -rf files
}
certificates=/etc/ssl/certs/ca-certificates.crt
stand_in python python "ENV LANG=C.UTF-8 SSL_CERT_FILE=$certificates PIP_CERT=$certificates" \
  'RUN python -m ensurepip --default-pip'
stand_in nginx nginx 'STOPSIGNAL SIGQUIT' \
  'RUN mkdir -p /usr/local/var/tmp/nginx /usr/local/var/log/nginx && groupadd -f nobody'
stand_in redis redis-server 'USER 999'
stand_in chrislusf/seaweedfs seaweedfs 'RUN install -d -o 1000 /data' 'USER 1000' 'WORKDIR /data' \
  'ENTRYPOINT ["weed", "-logtostderr=true"]'

say "the serve image"
build --target serve -t everseg-replica-1 -t everseg-replica-2 "$root"
say "the cpu image, with the default index's torch"
build --target cpu --build-arg TORCH_BACKEND= -t everseg-worker -t everseg-init "$root"

say "the cpu image downloads and exports the networks, since the containers will be offline"
install -d -o 10001 cache
{
  echo 'FROM everseg-init'
  echo 'ENV EVERSEG_CACHE=/cache HOME=/cache'
  env | sed -n 's/^HF_HUB_/ENV &/p'
  echo 'RUN everseg init --starter --registry /tmp/registry'
} | build --no-cache --layers=false -v "$work/cache:/cache" -f - tmp

# Older layers take many GB. Tags keep the present dependencies from being removed with them.
build --target build-serve -t dependencies-serve "$root"
build --target build-cpu --build-arg TORCH_BACKEND= -t dependencies-cpu "$root"
logged podman image prune --force

# In a network namespace of its own, podman's bridges and firewall rules never reach the host.
env SECONDS=$SECONDS unshare --net "$here/drill.sh" "$root"
