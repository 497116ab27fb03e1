"""Slurm options and requeuing, tested with a fake sbatch and submitit's real signal handler."""

import os
import pickle
import signal
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from submitit.core.job_environment import SignalHandler

from surgzoo import SurgzooError
from surgzoo.studies import executors
from surgzoo.studies.executors import _submit_trials, create_slurm_settings
from surgzoo.studies.slurm_options import parse_time_limit
from surgzoo.utils.files import parse_yaml

DEFAULT_FLAGS = {"gpus-per-node": "1", "cpus-per-task": "8", "mem": "32G", "time": "720", "requeue": ""}

COMMON_FLAGS = ("array", "error", "job-name", "nodes", "open-mode", "output", "signal", "wckey")


def parse_assignments(assignments):
    pairs = (assignment.split("=", 1) for assignment in assignments)
    return {key: parse_yaml(value, key) for key, value in pairs}


@pytest.fixture
def submit_trials(tmp_path, monkeypatch):
    """Submits trials with `KEY=VALUE` options, and returns the jobs and the script that sbatch received."""
    for name, body in {"srun": "", "sbatch": f'cp "$1" "{tmp_path}/script"; echo Submitted batch job 7'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def submit_jobs(*assignments, trial_count=2):
        settings = create_slurm_settings(tmp_path / "logs", parse_assignments(assignments))
        trials = [SimpleNamespace(directory=tmp_path / f"run{index}") for index in range(trial_count)]
        jobs = _submit_trials(trials, settings)
        return jobs, (tmp_path / "script").read_text()

    return submit_jobs


@pytest.mark.parametrize(
    ("assignments", "changes"),
    [
        ([], {}),
        (["time=1-12:00:00"], {"time": "2160"}),
        (["timeout_min=240", "slurm_partition=gpu"], {"time": "240", "partition": "gpu"}),
        (["time=UNLIMITED"], {"time": "0"}),
        (["mem_per_cpu=4G"], {"mem": None, "mem-per-cpu": "4G"}),
        (["mem-per-gpu=40G"], {"mem": None, "mem-per-gpu": "40G"}),
        (["mem_gb=1.5"], {"mem": "1536M"}),
        (["mem=0"], {"mem": "0"}),
        (["mem_gb="], {"mem": None}),
        (["gres=gpu:a100:1"], {"gpus-per-node": None, "gres": "gpu:a100:1"}),
        (["gres=tmp:10G"], {"gres": "tmp:10G"}),
        (["gpus_per_node=a100:1"], {"gpus-per-node": "a100:1"}),
        (["gpus_per_node=0"], {"gpus-per-node": None}),
        (["gpus_per_task=1"], {"gpus-per-node": None, "gpus-per-task": "1", "ntasks-per-node": "1"}),
        (
            ["cpus_per_gpu=4"],
            {
                "cpus-per-task": None,
                "cpus-per-gpu": "4",
                "gpus-per-node": None,
                "gpus-per-task": "1",
                "ntasks-per-node": "1",
            },
        ),
        (["exclusive=false", "account=1.10"], {"account": "1.10"}),
        (["exclusive=true"], {"exclusive": ""}),
        (
            ["additional_parameters={mem-per-cpu: 2G, gpus: 1, time: '2:00:00', contiguous: true}"],
            {"mem": None, "mem-per-cpu": "2G", "gpus-per-node": None, "gpus": "1", "time": "120", "contiguous": ""},
        ),
    ],
)
def test_sbatch_script_has_no_conflicting_default(submit_trials, assignments, changes):
    _, script = submit_trials(*assignments)
    directives = [line.removeprefix("#SBATCH --").partition("=") for line in script.splitlines() if "#SBATCH" in line]
    flags = sorted((name, value) for name, _, value in directives if name not in COMMON_FLAGS)
    assert flags == sorted((name, value) for name, value in (DEFAULT_FLAGS | changes).items() if value is not None)


def test_setup_accepts_one_command_or_a_list(submit_trials):
    assert "\nmodule load cuda\n" in submit_trials("setup=module load cuda")[1]
    assert "\nfirst\nsecond\n" in submit_trials("setup=[first, second]")[1]


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["time=12h"], "expected M, M:S"),
        (["time=1"], "must exceed signal_delay_s"),
        (["time=60", "timeout_min=60"], "--time is set twice"),
        (["mem_gb=8", "mem_per_cpu=1G"], "mem and mem_per_cpu are mutually exclusive"),
        (["cpus_per_task=2", "cpus_per_gpu=2"], "mutually exclusive"),
        (["gres=tmp:1,gpu:1", "gpus_per_node=1"], "mutually exclusive"),
        (["gpus_per_node=0", "mem_per_gpu=4G"], "without a GPU"),
        (["nodes=2"], "nodes must be 1"),
        (["additional_parameters={ntasks: 4}"], "ntasks must be 1"),
        (["use_srun=false"], "use_srun must be true"),
        (["additional_parameters={no-requeue: true}"], "requeuing"),
        (["additional_parameters={requeue: false}"], "requeue must be true"),
        (["partiton=gpu"], "Did you mean 'partition'"),
        (["cluster=lokal"], "Did you mean 'local'"),
        (["cluster=local", "partition=gpu", "mem_gb=4"], "does not support mem, partition"),
        (["cluster=local", "time=0"], "must exceed signal_delay_s"),
    ],
)
def test_invalid_options_raise_before_submission(tmp_path, assignments, message):
    with pytest.raises(SurgzooError, match=message):
        create_slurm_settings(tmp_path, parse_assignments(assignments))


@pytest.mark.parametrize("cluster", ["slurm", "local"])
def test_validation_needs_no_cluster_and_writes_nothing(tmp_path, cluster):
    create_slurm_settings(tmp_path / "out" / "slurm", {"cluster": cluster, "timeout_min": 30})
    assert list(tmp_path.iterdir()) == []


def test_in_process_plugin_raises(tmp_path, monkeypatch):
    monkeypatch.setattr("surgzoo.registry.has_in_process_plugins", lambda: True)
    with pytest.raises(SurgzooError, match=r"surgzoo\.register"):
        create_slurm_settings(tmp_path, {})


def test_submission_error_includes_all_sbatch_output(submit_trials, tmp_path):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho QOSMaxWall >&2; echo submission failed >&2; exit 1\n")
    with pytest.raises(SurgzooError, match="QOSMaxWall submission failed"):
        submit_trials()


@given(st.integers(0, 30), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_time_formats_round_up_to_minutes(days, hours, minutes, seconds):
    extra_minute = int(seconds > 0)
    expected = {
        f"{minutes}": minutes,
        f"{minutes}:{seconds:02}": minutes + extra_minute,
        f"{hours}:{minutes:02}:{seconds:02}": hours * 60 + minutes + extra_minute,
        f"{days}-{hours}": days * 1440 + hours * 60,
        f"{days}-{hours}:{minutes:02}": days * 1440 + hours * 60 + minutes,
        f"{days}-{hours}:{minutes:02}:{seconds:02}": days * 1440 + hours * 60 + minutes + extra_minute,
    }
    assert {text: parse_time_limit(text) for text in expected} == expected


@pytest.fixture
def interrupt_job(monkeypatch):
    """Runs a job's stored submission until submitit's signal handler fires. Returns "requeued" or the run's error."""
    clock = SimpleNamespace(seconds=time.time())
    fake_time = SimpleNamespace(time=lambda: clock.seconds, monotonic=lambda: clock.seconds)
    monkeypatch.setattr("submitit.core.job_environment.time", fake_time)
    monkeypatch.setattr(executors, "time", fake_time)

    def run_until_interrupt(job, elapsed_hours, finishes_epoch):
        submission = pickle.loads(job.paths.submitted_pickle.read_bytes())
        environment = Mock(global_rank=0)
        handler = SignalHandler(environment, job.paths, submission)

        def train_until_signal(trial, device):
            clock.seconds += elapsed_hours * 3600
            if finishes_epoch:
                trial.directory.mkdir(exist_ok=True)
                (trial.directory / "state.pt").touch()
                os.utime(trial.directory / "state.pt", (clock.seconds, clock.seconds))
            handler.checkpoint_and_try_requeue(signal.SIGUSR2)

        monkeypatch.setattr(executors, "run_trial", train_until_signal)
        try:
            return submission.result()
        except SystemExit:
            environment._requeue.assert_called_once()
            return "requeued"

    return run_until_interrupt


@pytest.mark.parametrize("trial_count", [1, 2], ids=["single job", "array"])
def test_job_is_requeued_while_epochs_finish(submit_trials, interrupt_job, trial_count):
    jobs, _ = submit_trials("time=12:00:00", trial_count=trial_count)
    outcomes = [interrupt_job(jobs[0], 11.9, finishes_epoch) for finishes_epoch in [False, False, True] * 3]
    assert outcomes == ["requeued"] * 9


def test_job_fails_after_three_timeouts_without_an_epoch(submit_trials, interrupt_job):
    jobs, _ = submit_trials("time=12:00:00")
    preemptions = [interrupt_job(jobs[0], 0.5, False) for _ in range(5)]
    timeouts = [interrupt_job(jobs[0], 11.9, False) for _ in range(3)]
    assert preemptions + timeouts[:2] == ["requeued"] * 7
    assert "Increase the Slurm option `time`" in timeouts[2]
