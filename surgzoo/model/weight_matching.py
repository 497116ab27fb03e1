"""Matches the tensors of a third-party checkpoint to a backbone, and loads them strictly."""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import timm
from torch import Tensor, nn

from surgzoo.errors import SurgzooError
from surgzoo.model.encoder_checkpoint import EncoderCheckpoint
from surgzoo.runtime.devices import raise_if_out_of_memory
from surgzoo.utils.text import format_count, get_first_line

type StateDict = dict[str, Tensor]

MAX_LISTED_KEYS = 5

# The attributes under which wrapper modules hold an encoder, in order of preference.
WRAPPER_NAMES = (
    "module", "_orig_mod", "teacher", "target_encoder", "encoder_q", "base_encoder", "model", "net", "backbone",
    "encoder", "trunk", "student",
)  # fmt: skip

# The top-level names of classifiers, decoders and the state of self-supervised methods.
_HEAD_PATTERN = re.compile(
    r"(\w+_)?heads?(_dist)?|fc(_norm)?|classifier|decoder\w*|neck|mask_token|project(or|ion)|predictor|prototypes"
    r"|encoder_k|momentum_encoder|queue(_ptr)?"
)
_TRANSFORMERS_KEY_PATTERN = re.compile(r"(^|\.)(embeddings\.patch_embeddings|embedder\.embedder)\.")
_DINOV2_CHUNK_PATTERN = re.compile(r"^blocks\.\d+\.(?=\d+\.)")

# timm's feature extractors hold the complete model under one of these attributes, or hold its layers directly.
_EXTRACTOR_PREFIXES = {"model.": "", "body.": ""}


def load_backbone_weights(
    backbone: nn.Module,
    classifier: nn.Module | None,
    checkpoint: EncoderCheckpoint,
    encoder_name: str,
    convert: Callable[[StateDict], StateDict] | None = None,
) -> None:
    """Load every tensor of `backbone` from `checkpoint`, or raise an error that names the keys that do not match.

    `classifier` is the timm model that `backbone` was derived from, or None for a plugin's own module. Only its
    tensors and those of known heads may be left over.
    """
    backbone_state = backbone.state_dict()
    known_state = classifier.state_dict() if classifier else backbone_state
    source_keys = _map_source_keys(backbone, known_state) if classifier else {key: key for key in backbone_state}
    expected = {source_key: backbone_state[key] for key, source_key in source_keys.items()}

    tensors = _strip_wrappers(checkpoint.tensors, {_get_root(key) for key in expected})
    if convert:
        tensors = convert(tensors)
    tensors = _restore_flattened_keys(tensors, known_state)
    headline = f"{checkpoint.location} does not fit the encoder {encoder_name!r}"
    hint = _get_hint(tensors, known_state)
    if classifier and _list_problems(tensors, expected, known_state):
        try:
            tensors = _apply_timm_filter(tensors, classifier, known_state)
        except Exception as error:  # a filter can raise any exception for a layout that it does not know
            raise_if_out_of_memory(error)
            cause = f"timm's checkpoint filter raised {type(error).__name__} ({get_first_line(error)})"
            raise SurgzooError(f"{headline}: {cause}. {hint}") from error

    if problems := _list_problems(tensors, expected, known_state):
        raise SurgzooError(f"{headline}: {'; '.join(problems)}. {hint}")
    loaded_state = {key: tensors[source_key] for key, source_key in source_keys.items() if source_key in tensors}
    backbone.load_state_dict(backbone_state | loaded_state)


def _get_root(key: str) -> str:
    return key.partition(".")[0]


def _is_head_key(key: str) -> bool:
    return bool(_HEAD_PATTERN.fullmatch(_get_root(key)))


def _flatten_key(key: str) -> str:
    """Return the same text for "stages.0.weight" and for "stages_0.weight", its name in timm's feature extractor."""
    return key.replace(".", "_")


def _restore_flattened_keys(tensors: StateDict, known_keys: Collection[str]) -> StateDict:
    """Rename the keys of a feature extractor, as in a surgzoo model's file, to those of timm's complete model."""
    keys_by_flattened_key = {_flatten_key(key): key for key in known_keys}
    return {keys_by_flattened_key.get(_flatten_key(key), key): tensor for key, tensor in tensors.items()}


def _map_source_keys(backbone: nn.Module, classifier_keys: Collection[str]) -> dict[str, str]:
    """Map each key of a feature extractor to the key of that tensor in timm's complete model."""
    keys_by_flattened_key = {_flatten_key(key): key for key in classifier_keys}
    prefixes: Mapping[str, str] = getattr(backbone, "timm_prefixes", _EXTRACTOR_PREFIXES)
    source_keys = {}
    for key in backbone.state_dict():
        renamed_keys = [new + key.removeprefix(old) for old, new in prefixes.items() if key.startswith(old)]
        matches = (keys_by_flattened_key.get(_flatten_key(candidate)) for candidate in (*renamed_keys, key))
        source_keys[key] = next(filter(None, matches), key)
    return source_keys


def _strip_wrappers(tensors: StateDict, encoder_roots: Collection[str]) -> StateDict:
    """Remove the prefixes of wrapper modules, and the heads and less preferred networks beside the encoder."""
    wrapper_names = [name for name in WRAPPER_NAMES if name not in encoder_roots]
    while True:
        roots = {_get_root(key) for key in tensors if "." in key}
        wrapper_name = next((name for name in wrapper_names if name in roots), None)
        if wrapper_name is None:
            return tensors
        prefix = f"{wrapper_name}."
        # Any other sibling is kept, so that it is reported as unexpected.
        siblings = {
            key: tensor for key, tensor in tensors.items() if not (_get_root(key) in wrapper_names or _is_head_key(key))
        }
        contents = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
        tensors = siblings | contents


def _apply_timm_filter(tensors: StateDict, classifier: Any, known_keys: Collection[str]) -> StateDict:
    """Convert the original authors' layout, and resample position embeddings, as timm does for that architecture."""
    entry_point = timm.models.model_entrypoint(classifier.pretrained_cfg["architecture"])
    filter_checkpoint = getattr(sys.modules[entry_point.__module__], "checkpoint_filter_fn", None)
    if filter_checkpoint is None:
        return tensors
    # Filters fail on foreign heads, but recognize timm's own layout by its head, and DINOv2's by `mask_token`.
    filter_input = {key: tensor for key, tensor in tensors.items() if key in known_keys or not _is_head_key(key)}
    if "cls_token" in tensors and tensors.keys() & {"mask_token", "register_tokens"}:
        # DINOv2's training code groups the blocks into chunks, which timm's filter does not undo.
        filter_input = {_DINOV2_CHUNK_PATTERN.sub("blocks.", key): tensor for key, tensor in filter_input.items()}
        filter_input["mask_token"] = tensors["cls_token"]
    filtered = filter_checkpoint(filter_input, classifier)
    # A filter may fill a gap with a tensor of `classifier`, which has no values.
    return {key: tensor for key, tensor in filtered.items() if not tensor.is_meta}


def _list_problems(tensors: StateDict, expected: StateDict, known_keys: Collection[str]) -> list[str]:
    entries_by_mismatch = {
        "missing": [key for key in expected if key not in tensors and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in tensors if not (key in expected or key in known_keys or _is_head_key(key))],
        "of another shape": [
            f"{key} is {list(tensors[key].shape)}, not {list(tensor.shape)}"
            for key, tensor in expected.items()
            if key in tensors and tensors[key].shape != tensor.shape
        ],
    }
    return [_format_problem(mismatch, entries) for mismatch, entries in entries_by_mismatch.items() if entries]


def _format_problem(mismatch: str, entries: list[str]) -> str:
    ellipsis = ", ..." if len(entries) > MAX_LISTED_KEYS else ""
    return f"{format_count(len(entries), 'tensor')} {mismatch} ({', '.join(entries[:MAX_LISTED_KEYS])}{ellipsis})"


def _get_hint(tensors: StateDict, known_keys: Collection[str]) -> str:
    if any(_TRANSFORMERS_KEY_PATTERN.search(key) for key in tensors):
        return "The file has the key names of the transformers library. Use timm's or the authors' original file."
    if tensors.keys() & {"register_tokens", "reg_token"} and "reg_token" not in known_keys:
        return "The file has register tokens. Choose an encoder that has them, such as vit_small_patch14_reg4_dinov2."
    return "Choose the encoder that the file was trained as."
