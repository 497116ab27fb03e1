"""Converts the `slurm` options into parameters of submitit's executors, with defaults for unrequested resources."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from surgzoo import schema
from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.schema import Count, Natural, Positive, Range

DEFAULT_TIME_MINUTES = 720
SIGNAL_DELAY_SECONDS = 90  # Slurm signals the job this long before its time limit, and the job requeues itself

_TEXT_OPTIONS = (
    *("account", "comment", "constraint", "dependency", "exclude", "gres", "job_name", "mail_type", "mail_user"),
    *("mem", "mem_per_cpu", "mem_per_gpu", "nodelist", "partition", "qos", "wckey"),
)

# The parameters of submitit's SlurmExecutor. An empty value removes a default.
_OPTION_TYPES: dict[str, Any] = dict.fromkeys(_TEXT_OPTIONS, str | None) | {
    "time": str,
    "signal_delay_s": Annotated[int, Range(1, 65535)],
    "cpus_per_task": Count | None,
    "cpus_per_gpu": Count | None,
    "gpus_per_node": Natural | str | None,  # [type:]number
    "gpus_per_task": Natural | str | None,
    "nodes": Count,
    "ntasks_per_node": Count,
    "array_parallelism": Count,
    "exclusive": bool | str,
    "stderr_to_stdout": bool,
    "use_srun": bool,
    "setup": str | list[str],
    "teardown": str | list[str],
    "srun_args": str | list[str],
}

_ALIASES = {
    "name": "job_name",
    "timeout_min": "time",
    "mem_gb": "mem",
    "num_gpus": "gpus_per_node",
    "tasks_per_node": "ntasks_per_node",
}

_LOCAL_OPTIONS = ("time", "signal_delay_s", "gpus_per_node", "setup", "stderr_to_stdout")

# sbatch options that submitit's job tracking or requeuing depends on.
_RESERVED_OPTIONS = ("array", "error", "no_requeue", "ntasks_per_gpu", "open_mode", "output", "signal", "wait", "wrap")

_TIME_FORMAT = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")


def parse_slurm_options(options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the cluster type and its executor's parameters, with `time` in minutes. Raise for an invalid option."""
    options = schema.parse(dict[str, object], options, "`slurm=`")
    cluster_type: Any = Literal["slurm", "local"]
    cluster = schema.parse(cluster_type, options.pop("cluster", "slurm"), _format_option("cluster"))
    parameters = _normalize_options(options)
    parameters["time"] = parse_time_limit(parameters.get("time", str(DEFAULT_TIME_MINUTES)))
    parameters.setdefault("signal_delay_s", SIGNAL_DELAY_SECONDS)
    is_unlimited = parameters["time"] == 0 and cluster == "slurm"
    if parameters["time"] * 60 <= parameters["signal_delay_s"] and not is_unlimited:
        raise ConfigError(
            f"`slurm=`: time ({parameters['time']} min) must exceed signal_delay_s ({parameters['signal_delay_s']} s), "
            "or the job is requeued as soon as it starts."
        )
    if cluster == "local":
        return cluster, _make_local_parameters(parameters)
    return cluster, _make_sbatch_parameters(parameters)


def parse_time_limit(text: str) -> int:
    """Return the minutes of an sbatch `--time`, rounded up; 0 means no limit. submitit computes with this number."""
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return 0
    match = _TIME_FORMAT.fullmatch(text)
    if not match:
        raise ConfigError(f"{_format_option('time')}: expected M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, got {text!r:.80}.")
    days, clock = match.groups()
    fields = list(map(int, clock.split(":")))
    unit_seconds = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = int(days or 0) * 86400 + sum(field * unit for field, unit in zip(fields, unit_seconds, strict=False))
    return math.ceil(seconds / 60)


def _normalize_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return one typed value for each sbatch option, including those nested in `additional_parameters`."""
    items = [(_normalize_name(key), value) for key, value in options.items()]
    known_names = {*_OPTION_TYPES, *_ALIASES, "additional_parameters", "cluster"}
    parameters: dict[str, Any] = {}
    for name, value in items:
        if name not in known_names:
            error = create_unknown_name_error("`slurm=` option", name[:80], known_names)
            raise ConfigError(f"{error} Other sbatch options go in additional_parameters={{NAME: VALUE}}.")
        if name == "additional_parameters":
            for key, item in schema.parse(dict[str, object], value, _format_option(name)).items():
                _add_parameter(parameters, _normalize_name(key), item)
        else:
            _add_parameter(parameters, name, value)
    return parameters


def _format_option(name: str) -> str:
    """Return how error messages name the option."""
    return f"`slurm=` option {name:.80}"


def _normalize_name(name: str) -> str:
    return name.replace("-", "_").removeprefix("slurm_")


def _add_parameter(parameters: dict[str, Any], name: str, value: Any) -> None:
    option_label = _format_option(name)
    if name in _RESERVED_OPTIONS:
        raise ConfigError(f"{option_label}: this option would break job tracking or requeuing. Remove it.")
    if name == "mem_gb" and value is not None:
        value = f"{math.ceil(schema.parse(Positive, value, option_label) * 1024)}M"
    name = _ALIASES.get(name, name)
    if name in parameters:
        raise ConfigError(f"{option_label}: sbatch's --{name.replace('_', '-')} is set twice. Keep one.")
    if name in _OPTION_TYPES:
        value = schema.parse(_OPTION_TYPES[name], value, option_label)
    elif str(value).lower() in ("true", "false"):  # a flag; `bool` alone would also take "on" and "no"
        value = str(value).lower() == "true"
    else:
        value = schema.parse(str, value, option_label)
    parameters[name] = schema.to_list(value) if name in ("setup", "teardown", "srun_args") else value


def _make_local_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    unsupported_names = sorted(parameters.keys() - set(_LOCAL_OPTIONS))
    if unsupported_names:
        raise ConfigError(
            f"`slurm=`: cluster=local does not support {', '.join(unsupported_names)}. "
            f"It supports {', '.join(_LOCAL_OPTIONS)}."
        )
    gpu_count = schema.parse(Natural, parameters.get("gpus_per_node", 1), _format_option("gpus_per_node"))
    return parameters | {"gpus_per_node": gpu_count}


def _make_sbatch_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    for name in ("nodes", "ntasks", "ntasks_per_node"):
        if str(parameters.get(name, 1)) != "1":
            raise ConfigError(f"{_format_option(name)} must be 1, got {parameters[name]}: each run is one process.")
    if parameters.get("use_srun") is False:
        raise ConfigError(f"{_format_option('use_srun')} must be true: only a job step receives the requeue signal.")

    # submitit would write `--exclusive=False` and `--gpus-per-node=0`.
    resolved = {name: value for name, value in (_get_defaults(parameters) | parameters).items() if value}
    resolved["time"] = parameters["time"]
    _check_conflicts(resolved)
    if "gpus_per_task" in resolved:
        resolved["ntasks_per_node"] = 1  # sbatch requires a task count with it
    additional_parameters = {name: value for name, value in resolved.items() if name not in _OPTION_TYPES}
    executor_parameters = {name: value for name, value in resolved.items() if name in _OPTION_TYPES}
    return executor_parameters | {"additional_parameters": additional_parameters}


def _get_defaults(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a default for each resource that `parameters` does not request in any of sbatch's forms."""
    defaults: dict[str, Any] = {"job_name": "surgzoo", "requeue": True}  # a cluster may disable requeuing by default
    requests = _group_requests(parameters)
    if not requests["memory"]:
        defaults["mem"] = "32G"
    if not requests["cpus"]:
        defaults["cpus_per_task"] = 8
    if not requests["gpus"]:
        defaults["gpus_per_task" if parameters.get("cpus_per_gpu") else "gpus_per_node"] = 1  # as submitit requires
    return defaults


def _group_requests(parameters: dict[str, Any]) -> dict[str, list[str]]:
    """Return the names of the parameters that request each resource."""
    groups = {
        "memory": ["mem", "mem_per_cpu", "mem_per_gpu"],
        "cpus": ["cpus_per_task", "cpus_per_gpu"],
        "gpus": ["gpus_per_node", "gpus_per_task", "gpus_per_socket", "gpus"],
    }
    for name in ("gres", "tres_per_task"):  # lists such as gpu:a100:1,tmp:10G and cpu=4,gres/gpu=1
        resources = re.findall(r"(?:^|,)(?:gres[/:])?(\w+)", str(parameters.get(name)))
        if {"gpu", "shard", "mps"}.intersection(resources):  # shard and mps are fractions of a GPU
            groups["gpus"].append(name)
        if "cpu" in resources:
            groups["cpus"].append(name)
    return {resource: [name for name in names if name in parameters] for resource, names in groups.items()}


def _check_conflicts(parameters: dict[str, Any]) -> None:
    requests = _group_requests(parameters)
    per_node_gpus = [name for name in requests["gpus"] if name in ("gpus_per_node", "gres")]
    for names in (requests["memory"], requests["cpus"], per_node_gpus):
        if len(names) > 1:
            raise ConfigError(f"`slurm=`: {' and '.join(names)} are mutually exclusive in sbatch. Keep one.")
    for name in ("mem_per_gpu", "cpus_per_gpu"):
        if name in parameters and not requests["gpus"]:
            raise ConfigError(f"{_format_option(name)} has no effect without a GPU. Remove it, or request a GPU.")
    if "requeue" not in parameters:
        raise ConfigError(f"{_format_option('requeue')} must be true: a job requeues itself at its time limit.")
