#!/usr/bin/env bash
# Runs docker-compose.yml on podman. check.sh calls it, in its folder and in new namespaces.
set -euo pipefail
root=$1
say() { echo "[${SECONDS}s] $*"; }
[ "$(ip -o route show table all)" = "" ] || { echo "This is no new network namespace. Run check.sh." >&2; exit 2; }
ip link set lo up
mount -t tmpfs none /run # podman and runc keep their namespaces and state here.

cgroup=everseg-check # Relative, so that the containers stay within the limits of the caller.
export DOCKER_CONFIG=$PWD/run/docker DOCKER_HOST=unix:///run/podman.sock COMPOSE_PROGRESS=quiet
export COMPOSE_FILE=$root/docker-compose.yml:$PWD/run/cgroup.yml COMPOSE_ENV_FILES=/dev/null
unset PUBLISH "${!EVERSEG_@}"
for name in EVERSEG_ADMIN_TOKEN S3_SECRET_KEY REDIS_PASSWORD; do export "$name=$(openssl rand -hex 24)"; done
echo '{}' >run/cgroup.yml
services=$(docker-compose config --services)
{
  echo services:
  for name in $services; do echo "  $name: {cgroup_parent: $cgroup}"; done
} >run/cgroup.yml

remove_all() { podman rm --all --force --time 0 && podman volume rm --all; } >remove.log 2>&1
finish() {
  local status=$?
  set +e
  [ "$status" = 0 ] || { docker-compose logs --tail 25; say "FAILED"; }
  remove_all
  findmnt -nlt cgroup,cgroup2 -o TARGET | xargs -I{} find {} -type d -name "$cgroup" | xargs -r rmdir
  exit "$status"
}
trap finish EXIT
remove_all
podman system service --time 0 "$DOCKER_HOST" 2>service.log &
timeout 30 sh -c 'until [ -S /run/podman.sock ]; do sleep 1; done'
# podman leaves health checks to systemd, which does not reach into these namespaces.
while sleep 3; do
  podman ps -q --filter health=starting --filter health=unhealthy | xargs -rn1 podman healthcheck run || :
done >health.log 2>&1 &

call() { # PATH OPTION...
  curl -sS --fail-with-body -m 120 --noproxy '*' -H "Authorization: Bearer $EVERSEG_ADMIN_TOKEN" "${@:2}" "127.0.0.1:8000$1"
}
up() {
  timeout 600 docker-compose up --no-build --detach
  call /readyz --retry 20 --retry-delay 1 --retry-all-errors >/dev/null 2>&1
  sleep 3 # nginx resolves the replicas again every 2 s.
}
finds() { # CLASS PHOTO
  local answer
  answer=$(call /v1/tags --data-binary "@$2") &&
    [ "$(jq --arg name "$1" 'any(.tags[]; .label == $name and .present)' <<<"$answer")" = true ] ||
    { echo "no $1 in: ${answer:0:300}" >&2; return 1; }
}

say "up"
docker-compose up --no-build --no-start
volume=$(podman volume inspect everseg_training --format '{{.Mountpoint}}')
mkdir "$volume/cache" && cp -r cache/{backbones,refiners} "$volume/cache" && chown -R 10001 "$volume"
up
finds cat "$root/docs/images/cat.jpg"

say "a job"
podman exec -i everseg-worker-1 python - >run/discs.zip <<'END'
import io, sys, zipfile
from PIL import Image, ImageDraw

with zipfile.ZipFile(sys.stdout.buffer, "w") as archive:
    for n in range(8):
        photo, mask = Image.effect_noise((224, 224), 40).convert("RGB"), Image.new("L", (224, 224))
        x, y = n * 15, n * 47 % 120
        for folder, image, fill in ("images", photo, "orange"), ("masks/disc", mask, 255):
            ImageDraw.Draw(image).ellipse((x, y, x + 90, y + 90), fill)
            image.save(data := io.BytesIO(), "png")
            archive.writestr(f"{folder}/{n}.png", data.getvalue())
END
python3 -m zipfile -e run/discs.zip run/discs
disc=run/discs/images/0.png
id=$(call /v1/admin/jobs -F dataset=@run/discs.zip -F classes=disc -F quick=true | jq -r .id)
for _ in $(seq 300); do
  job=$(call "/v1/admin/jobs/$id")
  case $(jq -r .state <<<"$job") in queued | running) sleep 2 ;; *) break ;; esac
done
[ "$(jq -r .state <<<"$job")" = done ] || { echo "$job" >&2; exit 1; }
sleep 3 # Each replica polls every 2 s.

client() { # Asks until told to stop, and writes a line for each request.
  for _ in $(seq 1000); do
    [ -e run/stop ] && return
    if finds disc "$disc"; then echo served; else echo lost; fi
  done
}
# After the stop only the other replica answers, so the two rounds show that both have the class.
for replica in replica-1 replica-2; do
  rm -f run/stop run/requests
  clients=()
  for _ in 1 2 3; do
    client >>run/requests &
    clients+=($!)
  done
  sleep 3
  docker-compose stop "$replica"
  sleep 5
  touch run/stop && wait "${clients[@]}"
  finds disc "$disc"
  lost=$(grep -c lost run/requests || :) total=$(wc -l <run/requests)
  say "$replica stopped under $total requests for the new class: $lost lost"
  ((lost == 0 && total > 3))
  up
done

say "down and up"
docker-compose down
up
finds disc "$disc"
say "passed"
