"""The exception types, and the error messages that several modules share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MAX_LISTED_PROBLEMS = 100
MAX_LISTED_CHOICES = 50

# Names from other libraries, which string similarity would not match with ours.
_SYNONYMS = {
    "learning_rate": "lr",
    "lr0": "lr",
    "max_epochs": "epochs",
    "num_epochs": "epochs",
    "batch": "batch_size",
    "num_workers": "workers",
    "image_size": "size",
    "img_size": "size",
    "imgsz": "size",
    "early_stopping": "patience",
    "augmentation": "augment",
    "amp": "precision",
    "mixed_precision": "precision",
    "output": "out",
    "output_dir": "out",
    "dataset": "data",
    "criterion": "loss",
    "tta": "flip",
}


class SurgzooError(ValueError):
    """The base class of errors that a user can act on. The message names the file or option, the cause and the fix."""


class ConfigError(SurgzooError):
    """An argument, setting or configuration file is invalid."""


class DatasetError(SurgzooError):
    """A dataset cannot be read, or fails validation."""


class HubError(SurgzooError):
    """A request to the Hugging Face Hub failed."""


class CorruptVideoError(SurgzooError):
    """A video file is truncated or cannot be decoded."""


class MultipleErrors(SurgzooError):
    """Several errors reported together. `problems` lists them all, and the message the first `MAX_LISTED_PROBLEMS`."""

    def __init__(self, headline: str, problems: Sequence[str] = ()) -> None:
        lines = [f"  - {problem}" for problem in problems[:MAX_LISTED_PROBLEMS]]
        if len(problems) > len(lines):
            lines.append(f"  ... and {len(problems) - len(lines):,} more")
        super().__init__("\n".join([headline, *lines]))
        self.problems = list(problems)


class InvalidDatasetError(MultipleErrors, DatasetError):
    """A dataset fails validation, with one entry of `problems` per cause."""


def get_problems(error: SurgzooError) -> list[str]:
    return error.problems if isinstance(error, MultipleErrors) else [str(error)]


def create_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> ConfigError:
    """Return an error that suggests the `valid_names` nearest to `name`, or else lists them if they are few."""
    choices = sorted(valid_names)
    lowercase_name = str(name).lower()
    synonym = _SYNONYMS.get(lowercase_name.replace("-", "_"))
    suggestions = [synonym] if synonym in choices else get_close_matches(lowercase_name, choices, n=3)
    if suggestions:
        hint = f"Did you mean {' or '.join(map(repr, suggestions))}?"
    elif len(choices) > MAX_LISTED_CHOICES:
        hint = "`surgzoo list models PATTERN` searches the names."
    elif choices:
        hint = f"Choose from: {', '.join(choices)}."
    else:
        hint = "There are none to choose from."
    return ConfigError(f"Unknown {kind} {name!r}. {hint}")


def format_unused_setting(key: str, value: object, cause: str) -> str:
    return f"{key}={value} has no effect, since {cause}. Leave it out."
