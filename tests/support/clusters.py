"""Fakes of every command by which a launch script would reach a cluster or a network."""

import os
import subprocess
import sys
import time
from pathlib import Path

LAUNCH = Path(__file__).parents[2] / "launch"

# Does what its line of the plan says: exits with a status, or waits in one way or another.
CAPERA = r"""
process=${PROCESS:-0}
for word; do [[ $word != --process_id=* ]] || process=${word#*=}; done
for ((n = 1; ; n++)); do [[ -e $WORLD/started.$process.$n ]] || break; done
action=$(sed -n "${n}p" "$WORLD/plan.$process")
case $action in
  train) trap 'trap "" TERM; sleep 0.2; touch "$WORLD/saved.$process"; exit 143' TERM ;;
  hang) trap '' TERM ;;
esac
env >"$WORLD/environment.$process"
printf '%s\0' "$@" >"$WORLD/started.$process.$n"
echo "hello from $process"
case $action in
  train | hang) while [[ ! -e $WORLD/finish ]]; do sleep 0.05; done ;;
  preempted) echo SUSPENDED >"$WORLD/state" && exit 143 ;;
  *) exit "$action" ;;
esac
"""

PYTHON = r"""
case "$1 $2" in
  "-m capera_jax.main") exec capera "${@:3}" ;;
  "-m pip" | "-m uv") exit "${INSTALLER_STATUS:-0}" ;;
  *) exec "$REAL_PYTHON" "$@" ;;
esac
"""

# Two workers, each with a home. Like gcloud, it returns the first worker's failure, and repeats a
# command whose connection broke. Each listing moves a request on to its next state.
GCLOUD = r"""
on_worker() {
  cd "$WORLD/home.$1" || return 255
  export HOME=$PWD PROCESS=$1
  if [[ $BREAK_CONNECTION && $2 == *"worker.sh run"* ]]; then
    timeout --signal=HUP 0.5 bash -c "$2"
    touch "$WORLD/reconnected.$1"
  fi
  setsid --wait bash -c "$2"  # Ctrl-C does not reach another machine.
}
case "$3 $4" in
  "queued-resources list")
    [[ ! $OFFLINE ]] || exit 1
    printf 'pod-of-another\tACTIVE\n'
    [[ -e $WORLD/state ]] || exit 0
    printf 'pod\t%s\n' "$(head -n 1 "$WORLD/state")"
    sed -i '1{$!d}' "$WORLD/state" ;;
  "queued-resources create")
    [[ ! -e $WORLD/state ]] || exit 1
    printf '%s\n' WAITING_FOR_RESOURCES PROVISIONING "${OUTCOME:-ACTIVE}" >"$WORLD/state"
    mkdir "$WORLD"/home.{0,1} ;;
  "queued-resources delete") rm -r "$WORLD/state" "$WORLD"/home.* ;;
  "tpu-vm scp") cp "$5" "$WORLD/home.0" && cp "$5" "$WORLD/home.1" ;;
  "tpu-vm ssh")
    on_worker 0 "${7#--command=}" & first=$!
    on_worker 1 "${7#--command=}" & second=$!
    wait $first; status=$?
    wait $second; exit $((status ? status : $?)) ;;
esac
"""

# Runs a copy of the script, as Slurm does, and runs it again whenever it was requeued.
SBATCH = r"""
while [[ $1 == -* ]]; do shift; done
cp "$1" "$WORLD/slurm_script"
export SLURM_JOB_ID=7 SLURM_CPUS_PER_TASK=8
while true; do
  "$WORLD/slurm_script" "${@:2}" &
  echo $! >"$WORLD/batch_shell"
  wait $!; status=$?
  rm "$WORLD/requeued" 2>/dev/null || exit $status
  export SLURM_RESTART_COUNT=$((SLURM_RESTART_COUNT + 1))
done
"""

# Two tasks. Like srun, it returns the highest status.
SRUN = r"""
while [[ $1 == -* ]]; do shift; done
PROCESS=0 "$@" & first=$!
PROCESS=1 "$@" & second=$!
echo $first $second >"$WORLD/tasks"
wait $first; a=$?
wait $second; b=$?
exit $((a > b ? a : b))
"""

FAKES = {
    "capera": CAPERA,
    "python3": PYTHON,
    "gcloud": GCLOUD,
    "sbatch": SBATCH,
    "srun": SRUN,
    "scontrol": 'touch "$WORLD/requeued"',
    "scancel": 'kill -TERM $(<"$WORLD/tasks")',
    "loginctl": 'exit "${LOGINCTL_STATUS:-0}"',
    "xpk": r'printf "%s\0" "$@" >"$WORLD/xpk"',
    "docker": 'exit "${DOCKER_STATUS:-0}"',
}

# How each launcher is asked to run two processes, up to capera's own arguments.
RUN = {
    "local": ["local.sh", "2"],
    "tpu": ["tpu.sh", "run"],
    "slurm": ["slurm.sh", "1", "2", "--"],
    "gke": ["gke.sh", "run"],
}


class World:
    """A folder of fake commands, and of their records of what they were asked."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        (folder / "bin").mkdir()
        for name, body in FAKES.items():
            fake = folder / "bin" / name
            fake.write_text(f'#!/usr/bin/env bash\necho {name} "$*" >>"$WORLD/calls"\n{body}\n')
            fake.chmod(0o755)
        (folder / "calls").touch()
        self.plan([0], [0])
        self.settings = {
            "PATH": f"{folder / 'bin'}:{os.defpath}",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "WORLD": str(folder),
            "PYTHON": "python3",
            "REAL_PYTHON": sys.executable,
            "RESTART_DELAY": "0",
            "PROJECT": "project",
            "ZONE": "zone",
            "TPU": "pod",
            "TPU_TYPE": "v6e-16",
            "CLUSTER": "cluster",
            "BUCKET": "gs://bucket/",
            "IMAGE": "registry.invalid:443/capera",
            "WORKLOAD": "workload",
        }

    def plan(self, *processes):
        """For each process, what it does in each attempt."""
        for index, actions in enumerate(processes):
            (self.folder / f"plan.{index}").write_text("".join(f"{a}\n" for a in actions))

    def spawn(self, command, **settings):
        process = subprocess.Popen(
            command,
            env=self.settings | settings,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def start(self, script, *arguments, **settings):
        return self.spawn([LAUNCH / script, *arguments], **settings)

    def run(self, script, *arguments, **settings):
        return finish(self.start(script, *arguments, **settings))

    def wait_for(self, *names):
        deadline = time.monotonic() + 30
        while not all((self.folder / name).exists() for name in names):
            assert time.monotonic() < deadline, f"no {names}"
            time.sleep(0.02)

    def start_training(self, launcher, plan=("train",), **settings):
        self.plan(plan, plan)
        process = self.start(*RUN[launcher], "--config=demo", **settings)
        self.wait_for("started.0.1", "started.1.1")
        return process

    def read(self, name):
        return (self.folder / name).read_text()

    def words(self, name):
        return self.read(name).split("\0")[:-1]

    def count(self, pattern):
        return len(list(self.folder.glob(pattern)))

    def calls(self, part=""):
        return [line for line in self.read("calls").splitlines() if part in line]


def finish(process):
    output, errors = process.communicate(timeout=60)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)
