"""Prepares a run that also learns from a teacher's predictions on unlabelled frames."""

import hashlib
from dataclasses import dataclass, replace

from surgzoo.checkpoint.config import UNKNOWN_DATA, ModelConfig, WeightSource
from surgzoo.checkpoint.model_card import get_model_license
from surgzoo.checkpoint.provenance import Provenance
from surgzoo.data import Dataset
from surgzoo.data.splits import Split
from surgzoo.data.unlabelled import HeldOutIds, UnlabelledFrames, select_unlabelled_frames
from surgzoo.errors import ConfigError, DatasetError, format_unused_setting
from surgzoo.schema import to_list
from surgzoo.training.settings import Settings
from surgzoo.training.teacher import Teacher
from surgzoo.training.unlabelled_files import extract_to_cache, list_unlabelled_files
from surgzoo.utils.text import format_count

DEFAULT_VIDEO_FRAME_COUNT = 2000


@dataclass(frozen=True)
class Distillation:
    """The teacher and the unlabelled frames of a run."""

    teacher: Teacher
    unlabelled: UnlabelledFrames
    held_out_video_count: int  # of the video files that were not decoded

    @property
    def fingerprint(self) -> str:
        """A hash of the teacher and of the frames' content."""
        digests = "".join(frame.digest for frame in self.unlabelled.frames)
        return hashlib.sha256(f"{self.teacher.identity}{digests}".encode()).hexdigest()

    def describe_frames(self) -> str:
        unlabelled = self.unlabelled
        excluded_counts = {
            "validation or test video": self.held_out_video_count,
            "validation or test video frame": unlabelled.held_out_count,
            "blank frame": unlabelled.blank_count,
        }
        excluded = ", ".join(format_count(count, noun) for noun, count in excluded_counts.items() if count)
        return format_count(len(unlabelled.frames), "unlabelled frame") + (
            f"; left out: {excluded}" if excluded else ""
        )

    def record_sources(self, student: ModelConfig) -> ModelConfig:
        """Add the unlabelled frames, and the teacher's training data and licenses, to the config of a new run."""
        assert student.provenance
        provenance = student.provenance.add_training_frames(self.unlabelled.frames)
        sources = list(student.sources)
        for config in self.teacher.configs:
            sources.append(WeightSource("teacher", config.name, get_model_license(config)))
            sources += [source for source in config.all_sources if source.role != "encoder"]
            if not config.has_known_training:
                sources.append(UNKNOWN_DATA)
            if config.provenance:
                provenance = provenance.add_teacher(config.provenance)
        return replace(student, provenance=provenance, sources=tuple(dict.fromkeys(sources)))


def prepare_distillation(settings: Settings, dataset: Dataset, split: Split) -> Distillation:
    """Open the teacher and select the unlabelled frames, neither of which may include a held-out video."""
    if not settings.teacher:
        raise ConfigError(
            "`unlabelled=` needs `teacher=`, whose predictions the model learns from. "
            'To get one, train on the labelled frames with `recipe="few_shot"`.'
        )
    teacher = Teacher(to_list(settings.teacher), dataset, settings.device)
    _check_teacher_leakage(teacher, dataset, split)
    images, videos = list_unlabelled_files(to_list(settings.unlabelled), dataset)
    if settings.unlabelled_count and not videos:
        cause = "unlabelled has no video"
        raise ConfigError(format_unused_setting("unlabelled_count", settings.unlabelled_count, cause))

    held_out_ids = HeldOutIds(split)
    training_videos = {
        path: name for path, name in videos.items() if not held_out_ids.match_name(name.removesuffix(path.suffix))
    }
    if training_videos:
        images |= extract_to_cache(training_videos, settings.unlabelled_count or DEFAULT_VIDEO_FRAME_COUNT)
    unlabelled = select_unlabelled_frames(images, dataset, split) if images else UnlabelledFrames([], 0, 0)
    distillation = Distillation(teacher, unlabelled, len(videos) - len(training_videos))
    if not unlabelled.frames:
        raise DatasetError(f"`unlabelled=` has {distillation.describe_frames()}. Add frames of other videos.")
    return distillation


def _check_teacher_leakage(teacher: Teacher, dataset: Dataset, split: Split) -> None:
    """Raise if the teacher would leak a video that the split itself keeps out of training."""
    if dataset.listing.shared_videos:
        return
    held_out_frames = [*split.val, *split.test]
    student_provenance = Provenance().add_training_frames(split.train)
    if student_provenance.describe_leakage(held_out_frames, dataset.frames):
        return  # every score already has this caveat
    for config in teacher.configs:
        if leakage := config.provenance and config.provenance.describe_leakage(held_out_frames, dataset.frames):
            raise DatasetError(
                f"The teacher {config.name} was trained on this run's validation or test set. {leakage} "
                "Pass the teacher's run as `split=`. If the videos only have the same ids, add "
                "`shared_videos: distinct` to dataset.yaml."
            )
