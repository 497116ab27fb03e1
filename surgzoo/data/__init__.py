"""Dataset discovery, validation and splitting by video, and the building blocks of dataset reader plugins."""

from surgzoo.data.cache import clear_cache, find_cache_path, get_cache_path, map_cached
from surgzoo.data.dataset import Dataset, Frame, Listing, Painter
from surgzoo.data.directory_names import IMAGE_DIRECTORY_NAMES, MASK_DIRECTORY_NAMES
from surgzoo.data.file_index import Tree, get_relative_name
from surgzoo.data.masks import Mask
from surgzoo.data.pairing import PairingProblem, pair_files
from surgzoo.data.report import check_data
from surgzoo.data.resolution import open_dataset
from surgzoo.data.split_directories import assign_splits_by_directory, check_splits_assigned, parse_split_name
from surgzoo.data.split_lists import assign_splits_by_list
from surgzoo.data.video_grouping import infer_videos

__all__ = [
    "IMAGE_DIRECTORY_NAMES",
    "MASK_DIRECTORY_NAMES",
    "Dataset",
    "Frame",
    "Listing",
    "Mask",
    "Painter",
    "PairingProblem",
    "Tree",
    "assign_splits_by_directory",
    "assign_splits_by_list",
    "check_data",
    "check_splits_assigned",
    "clear_cache",
    "find_cache_path",
    "get_cache_path",
    "get_relative_name",
    "infer_videos",
    "map_cached",
    "open_dataset",
    "pair_files",
    "parse_split_name",
]
