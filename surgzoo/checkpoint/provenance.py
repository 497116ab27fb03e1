"""Salted hashes of a model's training data, which detect data leakage during evaluation."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Literal, Protocol, Self

from surgzoo.utils.text import format_count

# Display text. Files of earlier releases store another wording, so never compare a stored caveat with these.
SYNTHETIC_DATA_CAVEAT = "The frames are synthetic, so the score does not indicate performance on real surgery."
UNKNOWN_VIDEOS_CAVEAT = "The videos are unknown, so data leakage from training videos cannot be ruled out."
UNKNOWN_TRAINING_CAVEAT = "The model's training data is unknown and may include these videos (data leakage)."
NAMES_WITHHELD_CAVEAT = "Published weights do not identify their training videos, so data leakage cannot be ruled out."
SELECTION_BIAS_CAVEAT = "The best checkpoint was selected on this validation set, so the score is biased upward."
NO_VALIDATION_CAVEAT = "The model was trained without a validation set, so it has no validation score."

# Attributes of `FrameIdentity`. The name is part of the hashed text, and therefore a stored format.
_Attribute = Literal["video", "patient", "digest"]

_ATTRIBUTE_NOUNS: dict[_Attribute, str] = {"video": "video", "patient": "patient", "digest": "frame"}


class FrameIdentity(Protocol):
    """The attributes of `surgzoo.data.Frame` that identify a frame. A blank frame has an empty `digest`."""

    @property
    def key(self) -> str: ...
    @property
    def video(self) -> str | None: ...
    @property
    def video_aliases(self) -> tuple[str, ...]: ...
    @property
    def patient(self) -> str | None: ...
    @property
    def digest(self) -> str: ...
    @property
    def split(self) -> str | None: ...
    @property
    def is_prediction(self) -> bool: ...


@dataclass(frozen=True)
class TrainingHashes:
    """Recognizes a training video, a patient or a renamed frame without storing any name in plain text.

    A guessed name can be verified against its hash, so hashes that depend on a name alone are never published.
    """

    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    trained: tuple[str, ...] = ()  # hashes of the video and patient ids in training
    contents: tuple[str, ...] = ()  # hashes of the content of the training images
    videos_known: bool = True
    names_withheld: bool = False

    def add_training_frames(self, frames: Sequence[FrameIdentity]) -> Self:
        aliases = {alias for frame in frames for alias in frame.video_aliases}
        name_hashes = {self._compute_hash("video", alias) for alias in aliases}
        name_hashes |= self._hash_attribute(frames, "video")
        name_hashes |= self._hash_attribute(frames, "patient")
        content_hashes = self._hash_attribute(frames, "digest")
        return replace(
            self,
            trained=tuple(sorted(name_hashes.union(self.trained))),
            contents=tuple(sorted(content_hashes.union(self.contents))),
            videos_known=self.videos_known and all(frame.video for frame in frames),
        )

    def drop_names(self) -> Self:
        """Return the publishable subset: hashes that can be matched only with the image file itself."""
        return replace(self, trained=(), names_withheld=True)

    def has_content(self, frame: FrameIdentity) -> bool:
        return self._compute_hash("digest", frame.digest) in self._content_hashes

    def has_unidentified_videos(self, dataset: Sequence[FrameIdentity]) -> bool:
        """Whether the names are withheld, and `dataset` does not reveal them by containing every training frame."""
        return self.names_withheld and not self._hash_attribute(dataset, "digest").issuperset(self.contents)

    def describe_overlap(self, frames: Sequence[FrameIdentity], training_frames: Sequence[FrameIdentity]) -> str | None:
        """Describe the overlap with training. `training_frames` identify their videos even after a rename."""
        training_hashes = {*self.trained, *self.contents}
        video_aliases = {(frame.video, alias) for frame in frames for alias in frame.video_aliases}
        training_hashes |= {
            self._compute_hash("video", str(video))
            for video, alias in video_aliases
            if self._compute_hash("video", alias) in training_hashes
        }
        for attribute, noun in _ATTRIBUTE_NOUNS.items():
            hashes = self._hash_attribute(frames, attribute)
            overlap = hashes & (training_hashes | self._hash_attribute(training_frames, attribute))
            if overlap:
                return (
                    f"Shares {noun}s with training: the model was trained on {len(overlap):,} of these "
                    f"{format_count(len(hashes), noun)}, so data leakage inflates the score."
                )
        return None

    @cached_property
    def _content_hashes(self) -> frozenset[str]:
        return frozenset(self.contents)

    def _hash_attribute(self, frames: Iterable[FrameIdentity], attribute: _Attribute) -> set[str]:
        values = {getattr(frame, attribute) for frame in frames}
        return {self._compute_hash(attribute, value) for value in values if value}

    def _compute_hash(self, namespace: str, value: str) -> str:
        salted_value = f"{self.salt}:{namespace}:{value}".encode(errors="backslashreplace")
        return hashlib.sha256(salted_value).hexdigest()[:16]


@dataclass(frozen=True)
class Provenance(TrainingHashes):
    """The training data of a model and of its teachers, and the validation set of its latest run."""

    validated: tuple[str, ...] = ()  # hashes of the non-blank validation frames of the latest run
    validated_blanks: tuple[str, ...] = ()  # hashes of its blank validation frames, which depend on the name alone
    frame_count: int | None = None  # of the latest run's entire dataset
    teachers: tuple[TrainingHashes, ...] = ()  # of every teacher and of their teachers, each with its own salt
    excluded: tuple[str, ...] = ()  # hashes of the non-blank frames that the latest run had in no set
    excluded_keys: tuple[str, ...] = ()  # hashes of the keys of all such frames, since one may copy a validation frame

    def record_training(
        self,
        train: Sequence[FrameIdentity],
        val: Sequence[FrameIdentity],
        frame_count: int,
        excluded: Sequence[FrameIdentity] = (),
    ) -> Self:
        """Return the provenance after another run. Training hashes accumulate across fine-tuning runs."""
        return replace(
            self.add_training_frames(train),
            frame_count=frame_count,
            validated=tuple(sorted(self._hash_frame(frame) for frame in val if frame.digest)),
            validated_blanks=tuple(sorted(self._hash_frame(frame) for frame in val if not frame.digest)),
            excluded=tuple(sorted(self._hash_frame(frame) for frame in excluded if frame.digest)),
            excluded_keys=tuple(sorted(self._compute_hash("key", frame.key) for frame in excluded)),
        )

    def add_teacher(self, teacher: "Provenance") -> Self:
        """Return a provenance that also recognizes the training data of a teacher."""
        training_data = TrainingHashes(**{key.name: getattr(teacher, key.name) for key in fields(TrainingHashes)})
        return replace(self, teachers=tuple(dict.fromkeys((*self.teachers, training_data, *teacher.teachers))))

    def drop_names(self) -> Self:
        teachers = tuple(teacher.drop_names() for teacher in self.teachers)
        return replace(super().drop_names(), validated_blanks=(), excluded_keys=(), teachers=teachers)

    def is_validation_frame(self, frame: FrameIdentity) -> bool:
        """Whether the latest run validated on `frame`. False for a blank frame, which any video may contain."""
        return bool(frame.digest) and self._hash_frame(frame) in self._validation_hashes

    def is_excluded_frame(self, frame: FrameIdentity) -> bool:
        """Whether the latest run's dataset had `frame` in no set, as a new frame of a held-out video."""
        if not (self.excluded or self.excluded_keys):
            return False
        if frame.digest and not self.is_validation_frame(frame):
            return self._hash_frame(frame) in self._excluded_hashes
        return self._compute_hash("key", frame.key) in self._excluded_hashes

    @property
    def has_validation_set(self) -> bool:
        """False if the latest run trained on all of its frames."""
        return bool(self.validated or self.validated_blanks)

    def is_training_frame(self, frame: FrameIdentity) -> bool:
        """Whether any run or teacher trained on `frame`. False for a blank frame."""
        return bool(frame.digest) and any(source.has_content(frame) for source in self._sources)

    def contains_all_frames(self, frames: Iterable[FrameIdentity]) -> bool:
        """Whether every non-blank frame was used for training or validation."""
        return all(self.is_training_frame(frame) or self.is_validation_frame(frame) for frame in frames if frame.digest)

    def find_validation_keys(self, frames: Sequence[FrameIdentity]) -> set[str]:
        """Return the keys of the latest run's validation frames, or an empty set if `frames` is another dataset."""
        if self.frame_count not in (None, len(frames)):
            return set()
        frames = [frame for frame in frames if not self.is_excluded_frame(frame)]
        matched_hashes = {self._hash_frame(frame) for frame in frames if self.is_validation_frame(frame)}
        if len(matched_hashes) != len(self._validation_hashes):
            return set()
        if not self.contains_all_frames(frame for frame in frames if frame.split != "test" and not frame.is_prediction):
            return set()
        return self.match_validation_keys(frames)

    def match_validation_keys(self, frames: Sequence[FrameIdentity]) -> set[str]:
        """Return the keys of those of `frames` that the latest run validated on."""
        frames = [frame for frame in frames if not self.is_excluded_frame(frame)]
        validation_frames = [frame for frame in frames if self.is_validation_frame(frame)]
        keys = {frame.key for frame in validation_frames}
        validation_videos = {frame.video for frame in validation_frames}
        training_videos = {frame.video for frame in frames if self.is_training_frame(frame)}
        blank_hashes = set(self.validated_blanks)
        blank_frames = (frame for frame in frames if not frame.digest and frame.split != "test")
        for frame in blank_frames:
            # Every video may have a blank 000000.png, so the file name is only the fallback.
            is_validation_video = frame.video in validation_videos
            is_training_video = frame.video in training_videos
            if is_validation_video != is_training_video:
                is_validation_frame = is_validation_video
            else:
                is_validation_frame = self._hash_frame(frame) in blank_hashes
            if is_validation_frame:
                keys.add(frame.key)
        return keys

    def list_caveats(self, frames: Sequence[FrameIdentity], dataset: Sequence[FrameIdentity]) -> list[str]:
        """Return the reasons why a score on `frames`, a subset of `dataset`, may not generalize to new videos."""
        leakage = self.describe_leakage(frames, dataset)
        caveats = [leakage] if leakage else []
        if not (all(source.videos_known for source in self._sources) and all(frame.video for frame in frames)):
            caveats.append(UNKNOWN_VIDEOS_CAVEAT)
        elif not leakage and any(source.has_unidentified_videos(dataset) for source in self._sources):
            caveats.append(NAMES_WITHHELD_CAVEAT)
        return caveats

    def describe_leakage(self, frames: Sequence[FrameIdentity], dataset: Sequence[FrameIdentity]) -> str | None:
        """Describe the overlap of `frames`, a subset of `dataset`, with the training data of the model or a teacher."""
        training_frames = [frame for frame in dataset if self.is_training_frame(frame)]
        return next(filter(None, (source.describe_overlap(frames, training_frames) for source in self._sources)), None)

    @property
    def _sources(self) -> tuple[TrainingHashes, ...]:
        return self, *self.teachers

    @cached_property
    def _validation_hashes(self) -> frozenset[str]:
        return frozenset(self.validated)

    @cached_property
    def _excluded_hashes(self) -> frozenset[str]:
        return frozenset((*self.excluded, *self.excluded_keys))

    def _hash_frame(self, frame: FrameIdentity) -> str:
        # The file name distinguishes blank frames, which have no digest. The directory is left out, since it may move.
        file_name = frame.key.rpartition("/")[2]
        return self._compute_hash("frame", frame.digest + file_name)
