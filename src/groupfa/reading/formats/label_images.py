"""Measure volumes in label images: the count of a label's voxels times the size of a voxel."""

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from groupfa.models.data.brain_regions import LABELS
from groupfa.models.data.names import normalise_text
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular import limits

IMAGE_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh")
_FILE_SUFFIX = re.compile(
    r"((^|[_.-])all_[a-z]+_firstseg|[_.-]?(firstseg|(aparc.*\+)?aseg|synthseg|d?seg))?"
    r"\.(nii(\.gz)?|mg[zh])$",
    re.I,
)
_PACKAGE_DIRECTORIES = ("mri", "first_results", "anat")
_CHUNK_VOXELS = 2**18  # fits in the processor's cache
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def find_images(directory: Path) -> list[Path]:
    """Return the label images in a directory, or in its subjects' directories."""
    patterns = ("*firstseg.nii*", "*/*firstseg.nii*", "*/first_results/*firstseg.nii*")
    for pattern in (*patterns, "mri/aseg.mgz", "*/mri/aseg.mgz", "*"):
        if paths := [
            path for path in directory.glob(pattern) if path.name.lower().endswith(IMAGE_SUFFIXES)
        ]:
            return sorted(paths)
    return []


def infer_subjects(paths: list[Path]) -> list[str]:
    """Return each image's subject: its name, or its directory's if the names are all alike."""
    names = [_FILE_SUFFIX.sub("", path.name) for path in paths]
    if all(names) and (len(set(names)) > 1 or len(names) == 1):
        return names
    directories = (path.absolute().parent for path in paths)
    return [
        (
            directory.parent if directory.name in _PACKAGE_DIRECTORIES else directory
        ).name.removesuffix(".anat")
        for directory in directories
    ]


def read_image(path: Path) -> dict[str, float]:
    """Return the volume in mm3 of each known label in an image."""
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.spatialimages import HeaderDataError

    try:
        image: Any = nibabel.load(path)
        voxel_count = int(np.prod(image.shape, dtype=float))
        limits.check_limit(voxel_count, limits.MAX_VOXELS, f"voxels in {path}", "crop the image")
        limits.check_memory(voxel_count * image.get_data_dtype().itemsize, path, "crop the image")
        if len(image.shape) < 3 or voxel_count != np.prod(image.shape[:3]):
            raise InputError(
                f"{path} is not one 3-D image: give the final label image.",
                "not_label_image",
                path=str(path),
            )
        voxels = np.asanyarray(image.dataobj).ravel(order="K")
    except InputError:
        raise
    except (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"{path} is truncated or is not an image ({normalise_text(error)[:80]}): copy or make "
            "it again.",
            "unreadable_file",
            path=str(path),
        ) from None
    chunks = np.array_split(voxels, 1 + voxel_count // _CHUNK_VOXELS)
    chunk_counts = [np.unique_counts(chunk[(chunk != 0) & np.isfinite(chunk)]) for chunk in chunks]
    labels, counts = map(np.concatenate, zip(*chunk_counts, strict=True))
    # Labels that were saved with a scale factor are off by up to half of it.
    slope = getattr(image.dataobj, "slope", 1.0)
    tolerance = 1e-3 + (min(abs(slope), 0.5) / 2 if slope != 1 else 0)
    is_integer = np.abs(labels - np.round(labels)) <= tolerance
    labels, inverse = np.unique(np.round(labels), return_inverse=True)
    counts = np.bincount(inverse, counts).astype(int)
    # A scan uses nearly every small number, and a segmentation about half of them.
    if not is_integer.all() or ((labels > 0) & (labels <= 100)).sum() > 80:
        raise InputError(
            f"{path} holds intensities, not labels: give its segmentation.",
            "not_label_image",
            path=str(path),
        )
    unit = image.header.get_xyzt_units()[0] if hasattr(image.header, "get_xyzt_units") else "mm"
    voxel_volume = (
        np.prod(image.header.get_zooms()[:3], dtype=float) * _MM_PER_UNIT.get(unit, 1.0) ** 3
    )
    names = LABELS | ({16: "BrStem"} if "firstseg" in path.name.lower() else {})
    volumes = {
        names[int(label)]: float(count * voxel_volume)
        for label, count in zip(labels, counts, strict=True)
        if int(label) in LABELS
    }
    if not volumes:
        raise InputError(
            f"{path} has none of FreeSurfer's label numbers: check the segmentation.",
            "no_known_labels",
            path=str(path),
        )
    return volumes
