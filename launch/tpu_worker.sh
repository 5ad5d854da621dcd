#!/usr/bin/env bash
# The part of tpu.sh that runs on each worker.
#
#   tpu_worker.sh setup [DATA] | run ATTEMPT CAPERA_ARGUMENT... | stop

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
cd "$root" || exit

# At a user's logout systemd removes their semaphores and shared memory (RemoveIPC), unless they
# linger. A run outlives its connection, and its loader's workers need their semaphores.
linger() {
  local user
  user=$(id -un)
  loginctl --no-ask-password enable-linger "$user" ||
    say "A logout may break the loader's workers. To prevent it: sudo loginctl enable-linger $user"
}

# Ubuntu 22.04, which TPU VMs run, has too old a Python; uv fetches another.
setup() {
  linger
  python3 -m pip install --quiet --user uv
  [[ -x .venv/bin/python ]] || python3 -m uv venv --quiet --python=3.11 .venv
  python3 -m uv pip install --quiet --python=.venv/bin/python \
    -r pyproject.toml --extra=tpu -c requirements.txt
  [[ -z $1 ]] || { mkdir -p data && gcloud storage rsync --recursive "$1" data; }
}

# Runs capera and records its status. The lock on descriptor 9 says that it is running, and unlike
# a process id cannot outlive it.
keep() {
  local status=0
  trap '' HUP
  PYTHONUNBUFFERED=1 "$python" -m capera_jax.main "$@" 9>&- &
  echo $! >running
  wait $! || status=$?
  echo "$status" >"$attempt.status"
}

# The run outlives its connection. gcloud repeats a command whose connection broke, so a second
# call for one attempt only follows the first.
follow() {
  local attempt=logs/$1 from=10
  shift
  find_python
  mkdir -p logs
  if [[ ! -e $attempt.log ]]; then
    from=+1
    { flock 9 && { keep "$@" & }; } 9>>running </dev/null >"$attempt.log" 2>&1
  fi
  flock --shared running true &
  tail -n "$from" -f -s 0.1 --pid=$! "$attempt.log" >&2
  echo "status=$(cat "$attempt.status" || echo 1)"
}

stop() {
  local signal
  for signal in TERM KILL; do
    flock --shared --nonblock running true || kill -"$signal" "$(<running)" || true
    if flock --shared --wait "$GRACE" running true; then return; fi
  done
  return 1
}

case ${1:-} in
  setup) setup "${2:-}" ;;
  run) follow "${@:2}" ;;
  stop) stop ;;
  *) usage ;;
esac
