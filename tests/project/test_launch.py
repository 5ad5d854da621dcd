"""The launch scripts, against fakes of every command that would reach a cluster or a network."""

import contextlib
import os
import pwd
import re
import shlex
import signal
import sys

import pytest

from tests.support.clusters import RUN, World, finish

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers need flock and GNU tail")

AWKWARD = [
    "--workdir=gs://bucket/my  run",
    'it\'s "quoted"',
    "",
    "$HOME $$ $(PATH) `id` ; & | * ~ \\ {a,b} #é",
    "two\nlines $$",
]
SUPERVISORS = ["local", "tpu", "slurm"]


@pytest.fixture
def world(tmp_path):
    folder = tmp_path / "a world"
    folder.mkdir()
    world = World(folder)
    yield world
    (folder / "finish").touch()
    for process in world.processes:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("local.sh 2 --config=demo", ["--process_id=0", "--process_id=1"]),
        ("tpu.sh run --config=demo", ["queued-resources create", "scp", "setup", "--config=demo"]),
        ("tpu.sh create", ["--accelerator-type=v6e-16 --runtime-version=v2-alpha-tpuv6e --spot"]),
        ("tpu.sh setup", ["scp", "tpu_worker.sh setup"]),
        ("tpu.sh stop", ["tpu_worker.sh stop"]),
        ("tpu.sh delete", ["queued-resources delete pod --force --project=project --zone=zone"]),
        ("gke.sh create --spot", ["cluster create", "--spot", "storage attach", "=bucket "]),
        ("gke.sh run --config=demo", ["docker build", "docker push", "xpk workload create"]),
        ("gke.sh stop", ["xpk workload delete --workload=workload --cluster=cluster"]),
        ("gke.sh delete", ["xpk cluster delete --cluster=cluster"]),
        ("slurm.sh 2 8 --time=9 -- --config=demo", ["sbatch", "--time=9", "srun", "scontrol"]),
    ],
)
def test_dry_run_prints_its_commands_in_order_and_runs_none(world, command, expected):
    result = world.run(*command.split(), "--dry-run")
    assert result.returncode == 0, result.stderr
    assert re.search(".*".join(map(re.escape, expected)), result.stdout, re.DOTALL)
    assert world.calls() == []


def test_dry_run_can_be_pasted_into_a_shell(world):
    printed = world.run("local.sh", "--dry-run", "1", *AWKWARD).stdout
    assert finish(world.spawn(["bash", "-c", printed])).returncode == 0
    assert world.words("started.0.1")[: len(AWKWARD)] == AWKWARD


@pytest.mark.parametrize("launcher", RUN)
def test_help_is_the_usage_alone(world, launcher):
    result = world.run(RUN[launcher][0], "--help")
    assert result.returncode == 0
    assert "[--dry-run]" in result.stdout and "shellcheck" not in result.stdout


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("local.sh", {}, "local.sh [--dry-run] N"),
        ("local.sh two --config=demo", {}, "must be 1 or more, not 'two'"),
        ("local.sh 2 --config=demo", {"PYTHON": "absent"}, "Cannot find absent"),
        ("local.sh 2 --config=demo", {"MAX_RESTARTS": "-1"}, "MAX_RESTARTS must be 0 or more"),
        ("tpu.sh run", {}, "run CAPERA_ARGUMENT"),
        ("tpu.sh delete another", {}, "run CAPERA_ARGUMENT"),
        ("tpu.sh create", {"ZONE": ""}, "Set ZONE"),
        ("tpu.sh create", {"TPU_TYPE": "tpu7x-8"}, "Set RUNTIME, or use gke.sh"),
        ("tpu.sh setup", {"DATA": "data"}, "DATA must be a gs:// folder"),
        ("gke.sh stop", {"WORKLOAD": ""}, "Set WORKLOAD"),  # XPK would delete every workload.
        ("gke.sh run --config=demo", {"IMAGE": "capera:latest"}, "without a tag"),
        ("slurm.sh 1 2 --time=9 --config=demo", {}, "Put -- between"),
    ],
)
def test_mistake_is_named_before_anything_runs(world, command, settings, message):
    result = world.run(*command.split(), **settings)
    assert result.returncode == 2
    assert message in result.stderr
    assert world.calls() == []


@pytest.mark.parametrize("launcher", ["tpu", "gke"])
def test_cloud_run_without_a_bucket_is_warned_of(world, launcher):
    assert "--workdir=gs://" in world.run(*RUN[launcher], "--dry-run", "--config=demo").stderr
    assert world.run(*RUN[launcher], "--dry-run", "--workdir=gs://bucket/run").stderr == ""


@pytest.mark.parametrize("launcher", SUPERVISORS)
def test_every_process_gets_its_arguments_intact_and_is_heard(world, launcher):
    result = world.run(*RUN[launcher], *AWKWARD)
    assert result.returncode == 0, result.stderr
    for process in (0, 1):
        words = world.words(f"started.{process}.1")
        assert (words[:-3] if launcher == "local" else words) == AWKWARD
        assert f"hello from {process}" in result.stdout + result.stderr


@pytest.mark.parametrize("launcher", SUPERVISORS)
@pytest.mark.parametrize(("statuses", "expected"), [((1, 2), 2), ((4, 134), 4), ((0, 3), 3)])
def test_final_status_of_one_process_ends_the_run(world, launcher, statuses, expected):
    world.plan(*([status] for status in statuses))
    assert world.run(*RUN[launcher], "--config=demo").returncode == expected
    assert world.count("started.*") == 2


@pytest.mark.parametrize("launcher", SUPERVISORS)
def test_other_failures_are_restarted(world, launcher):
    world.plan([143, 0, 202, 0], [143, 137, 1, 0])
    assert world.run(*RUN[launcher], "--config=demo").returncode == 0
    assert world.count("started.*") == 8


@pytest.mark.parametrize("launcher", SUPERVISORS)
def test_restarts_are_bounded(world, launcher):
    world.plan([1, 1, 0], [1, 1, 0])
    result = world.run(*RUN[launcher], "--config=demo", MAX_RESTARTS="1")
    assert result.returncode == 1
    assert "Giving up" in result.stderr
    assert world.count("started.*") == 4


@pytest.mark.parametrize("launcher", ["local", "tpu"])
@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C"])
def test_stopped_launcher_waits_for_all_to_save_and_does_not_restart(world, launcher, how):
    process = world.start_training(launcher)
    if how == "SIGTERM":
        process.terminate()
    else:
        os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 143
    assert world.count("saved.*") == world.count("started.*") == 2


@pytest.mark.parametrize("launcher", ["local", "tpu"])
def test_process_that_will_not_stop_is_killed(world, launcher):
    process = world.start_training(launcher, ["hang"], GRACE="1")
    process.terminate()
    assert finish(process).returncode == 143  # The pipes close only when the processes are gone.


def test_local_process_left_waiting_for_a_failed_one_is_killed(world):
    world.plan(["hang"], [2])
    assert world.run(*RUN["local"], "--config=demo", GRACE="1").returncode == 2


def test_local_processes_share_a_coordinator_and_not_a_gpu(world):
    world.run(*RUN["local"], "--config=demo", JAX_PLATFORMS="cuda")
    first, second = world.words("started.0.1"), world.words("started.1.1")
    assert re.fullmatch(r"--coordinator=127\.0\.0\.1:\d+", first[1])
    assert second == ["--config=demo", first[1], "--num_processes=2", "--process_id=1"]
    assert "JAX_LOCAL_DEVICE_IDS=1\n" in world.read("environment.1")


def test_preempted_slice_is_replaced_and_set_up_again(world):
    world.plan(["preempted", 0], [143, 0])
    result = world.run(*RUN["tpu"], "--config=demo", DATA="gs://bucket/my data")
    assert result.returncode == 0, result.stderr
    requests = [call.split()[4] for call in world.calls("queued-resources")]
    assert [verb for verb in requests if verb != "list"] == ["create", "delete", "create"]
    assert len(world.calls("storage rsync --recursive gs://bucket/my data data")) == 4
    assert (world.folder / "home.1/capera/configs/demo.py").exists()


def test_slice_is_kept_when_only_the_run_failed(world):
    world.plan([1, 0], [1, 0])
    assert world.run(*RUN["tpu"], "--config=demo", CREATE_FLAGS="").returncode == 0
    (create,) = world.calls("queued-resources create")
    assert "--spot" not in create and not world.calls("delete")


@pytest.mark.parametrize(
    ("fault", "requests"),
    [({"OUTCOME": "FAILED"}, 2), ({"OFFLINE": "1"}, 0), ({"INSTALLER_STATUS": "2"}, 1)],
)
def test_nothing_trains_on_a_slice_that_is_not_ready(world, fault, requests):
    result = world.run(*RUN["tpu"], "--config=demo", MAX_RESTARTS="1", **fault)
    assert result.returncode == 1 and "Giving up" in result.stderr
    assert len(world.calls("queued-resources create")) == requests
    assert world.count("started.*") == 0


def test_run_survives_a_broken_connection_and_is_not_started_twice(world):
    process = world.start_training("tpu", BREAK_CONNECTION="1")
    world.wait_for("reconnected.0", "reconnected.1")
    (world.folder / "finish").touch()
    assert finish(process).returncode == 0
    assert world.count("started.*") == 2


@pytest.mark.parametrize("status", ["0", "1"])
def test_every_worker_asks_to_linger_before_it_trains_and_trains_if_refused(world, status):
    result = world.run(*RUN["tpu"], "--config=demo", LOGINCTL_STATUS=status)
    assert result.returncode == 0, result.stderr
    calls = [call for call in world.calls() if call.startswith(("loginctl", "capera"))]
    linger = f"loginctl --no-ask-password enable-linger {pwd.getpwuid(os.geteuid()).pw_name}"
    assert calls == [linger, linger, "capera --config=demo", "capera --config=demo"]
    assert ("sudo loginctl enable-linger" in result.stderr) == (status == "1")


def test_run_left_by_a_dead_launcher_saves_before_the_next_starts(world):
    world.start_training("tpu", ["train", 0]).kill()
    assert world.run(*RUN["tpu"], "--config=demo").returncode == 0
    assert world.count("saved.*") == 2 and world.count("started.*") == 4


def test_slurm_job_saves_and_is_requeued_at_its_time_limit(world):
    process = world.start_training("slurm", ["train", 0])
    assert "--signal=TERM@120" in world.calls("sbatch")[0]
    finish(world.spawn(["scancel"]))  # As Slurm does then, this signals the tasks alone.
    assert finish(process).returncode == 0
    assert world.count("saved.*") == 2
    assert world.calls("scontrol") == ["scontrol requeue 7"]


def test_cancelled_slurm_job_saves_and_is_not_requeued(world):
    process = world.start_training("slurm")
    os.kill(int(world.read("batch_shell")), signal.SIGTERM)
    assert process.wait(30) == 143
    assert world.count("saved.*") == 2
    assert world.calls("scontrol") == []


def submitted_flags(world, *arguments):
    assert world.run(*RUN["gke"], *arguments).returncode == 0
    return dict(word.split("=", 1) for word in world.words("xpk")[2:])


def test_pod_gets_its_arguments_and_its_sigterm(world):
    world.plan(["train"])
    command = submitted_flags(world, *AWKWARD)["--command"]
    assert "\n" not in command  # XPK pastes it into one line of YAML.
    # Kubernetes expands $$ and $(NAME); XPK runs the result in a subshell, which it signals.
    command = re.sub(r"\$\$|\$\(PATH\)", lambda m: "$" if m[0] == "$$" else "/bin", command)
    pod = world.spawn(["bash", "-c", f"({command}) & trap 'kill $!; wait $!; exit' TERM; wait"])
    world.wait_for("started.0.1")
    pod.terminate()
    assert pod.wait(30) == 143
    assert world.count("saved.*") == 1
    assert world.words("started.0.1") == AWKWARD


def test_workload_runs_the_pushed_image_and_restarts_on_all_but_final_statuses(world):
    flags = submitted_flags(world, "--config=demo")
    assert shlex.split(world.calls("docker push")[0])[-1] == flags["--docker-image"]
    restarted = set(range(127, 256))  # XPK's own.
    for span in flags["--restart-on-exit-codes"].split(","):
        ends = [int(end) for end in span.split("-")]
        restarted.update(range(ends[0], ends[-1] + 1))
    assert set(range(256)) - restarted == {0, 2, 3, 4}
    assert flags["--max-restarts"] == "10"


def test_failed_build_submits_nothing(world):
    assert world.run(*RUN["gke"], "--config=demo", DOCKER_STATUS="1").returncode == 1
    assert world.calls("xpk") == []
