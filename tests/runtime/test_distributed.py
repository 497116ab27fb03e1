"""Training and evaluation in two CPU processes."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
import yaml

import surgzoo
from support.builders import TINY_SETTINGS, have_same_weights, write_dataset
from surgzoo.errors import ConfigError

pytestmark = pytest.mark.slow

WORLD_SIZE = 2

# Without BatchNorm and with a per-pixel loss, sharding a batch changes only the rounding.
SHARD_INVARIANT_SETTINGS = TINY_SETTINGS | {
    "model": "unet2015_test_convnext",
    "decoder_args": {"widths": [8, 8, 8]},
    "loss": "ce",
    "balance_classes": False,
    "augment": {"flip": {"p": 0.5}},
    "epochs": 2,
    "batch_size": 3,
    "accumulate": 2,
    "optimizer": "sgd",
    "lr": 0.05,
    "freeze_encoder": 1,
}


def run_torchrun(*arguments, node_directories):
    """Run a surgzoo command with one loopback node per working directory, and return the output of each node."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, free_port = server.getsockname()
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", free_port]
    launcher += ["--nnodes", len(node_directories), "--nproc-per-node", WORLD_SIZE // len(node_directories)]
    nodes = []
    for node_rank, directory in enumerate(node_directories):
        command = [*launcher, "--node-rank", node_rank, "-m", "surgzoo", *arguments]
        node = subprocess.Popen(
            list(map(str, command)),
            cwd=directory,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        nodes.append(node)
    try:
        outputs = [node.communicate(timeout=240)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert all(node.returncode == 0 for node in nodes), "\n".join(outputs)
    return outputs


def test_two_processes_match_one_process(frames, tmp_path):
    expected = surgzoo.train(data=frames, out=tmp_path / "single", **SHARD_INVARIANT_SETTINGS)
    actual = surgzoo.train(data=frames, out=tmp_path / "distributed", devices=2, **SHARD_INVARIANT_SETTINGS)
    expected_weights = surgzoo.load(expected / "last").state_dict()
    actual_weights = surgzoo.load(actual / "last").state_dict()
    torch.testing.assert_close(actual_weights, expected_weights, atol=1e-5, rtol=1e-4)
    for key in ("train_loss", "val_loss"):
        assert [row[key] for row in actual.history] == pytest.approx([row[key] for row in expected.history], rel=1e-4)


def test_two_nodes_train_and_resume_and_only_rank_zero_writes(frames, tmp_path):
    config = tmp_path / "settings.yaml"
    config.write_text(
        yaml.safe_dump(TINY_SETTINGS | {"data": str(frames), "schedule": "constant", "warmup": 0, "lr": 0.01})
    )
    directories = [tmp_path / "node0", tmp_path / "node1"]
    for directory in directories:
        directory.mkdir()
    run_torchrun("train", "--config", config, "--epochs", 2, "--out", "run", node_directories=directories)
    outputs = run_torchrun("train", "--epochs", 4, "--out", "run", "--resume", node_directories=directories)
    assert ["Resuming at epoch 3" in output for output in outputs] == [True, False]
    assert list(directories[1].iterdir()) == []

    reference_run = surgzoo.train(config=config, epochs=4, out=tmp_path / "reference", devices=2)
    assert have_same_weights(directories[0] / "run" / "last", reference_run / "last")
    single_process_iou = surgzoo.evaluate(reference_run / "last", frames)["foreground_iou"]
    assert single_process_iou > 0
    assert single_process_iou == pytest.approx(reference_run.history[-1]["foreground_iou"], abs=1e-4)


@pytest.mark.parametrize("video_count", [1, 7])
def test_distributed_evaluation_counts_each_frame_once(run, tmp_path, video_count):
    data = write_dataset(tmp_path / "data", videos=video_count, length=1, values=(0, 10, 20), seed=2)
    (output,) = run_torchrun("evaluate", run.path, "--data", data, "--json", "scores.json", node_directories=[tmp_path])
    assert output.count("class_20") == 1  # only rank 0 prints the table
    assert json.loads((tmp_path / "scores.json").read_text()) == surgzoo.evaluate(run, data)


def test_subprocess_error_keeps_its_type_and_message(run, frames):
    with pytest.raises(ConfigError, match=r"^\S+ already contains a run"):
        surgzoo.train(data=frames, out=run, devices=2, **TINY_SETTINGS)
