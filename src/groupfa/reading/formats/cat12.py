"""Read CAT12's XML files of regional volumes and thicknesses."""

import re
from pathlib import Path
from typing import Any

from groupfa.models.data.names import normalise_text
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular import limits

_PREFIX = re.compile(r"catROIs?_")
# The tag of each measure, and the atlas that is read if a file has several.
_PREFERRED_ATLASES = {"Vgm": "neuromorphometrics", "thickness": "aparc_DK40"}
_MM3_PER_ML = 1000


def find_roi_files(directory: Path) -> list[Path]:
    """Return the ROI files in a directory, or at most three levels below it."""
    patterns = ["*/" * depth + "catROI*_*.xml" for depth in range(4)]
    return sorted(path for pattern in patterns for path in directory.glob(pattern))


def get_subject(path: Path) -> str:
    """Return the name of the scan that an ROI file describes."""
    return _PREFIX.sub("", path.stem, count=1)


def read_roi_file(path: Path) -> dict[str, float]:
    """Return one atlas's grey-matter volumes in mm3, with the TIV; or its thicknesses."""
    root = _parse_xml(path)
    for tag, preferred in _PREFERRED_ATLASES.items():
        atlases = {atlas.tag: atlas for atlas in root.iterfind(f"*/data/{tag}/../..")}
        if not atlases:
            continue
        atlas = atlases.get(preferred, atlases[min(atlases)])
        names = [normalise_text(item.text) for item in atlas.iterfind("names/item")]
        try:
            numbers = map(float, re.findall(r"[^\s;,\[\]]+", atlas.findtext(f"data/{tag}")))
            values = dict(zip(names, numbers, strict=True))
        except ValueError:
            break
        if tag == "Vgm":
            return {name: _MM3_PER_ML * ml for name, ml in (values | _read_tiv(path)).items()}
        return {
            f"{name[0]}h_{name[1:]}_thickness": value
            for name, value in values.items()
            if name[1:].lower() not in ("unknown", "corpuscallosum")
        }
    raise InputError(
        f"{path} is not a CAT12 ROI file with named regions, the only XML that is read: give the "
        "catROI files, or export a CSV file.",
        "unsupported_format",
        path=str(path),
    )


def _read_tiv(path: Path) -> dict[str, float]:
    """Return the TIV in ml from the scan's report, which is beside `label/` or the ROI file."""
    name = f"cat_{get_subject(path)}.xml"
    for report in (path.absolute().parent.parent / "report" / name, path.with_name(name)):
        text = _parse_xml(report).findtext("subjectmeasures/vol_TIV") if report.is_file() else None
        if re.fullmatch(r"\d+(\.\d*)?", normalise_text(text)):
            return {"TIV": float(normalise_text(text))}
    return {}


def _parse_xml(path: Path) -> Any:
    from lxml import etree

    size = path.stat().st_size
    limits.check_limit(size, limits.MAX_STATS_BYTES, f"bytes in {path}", "check the file")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)
    try:
        return etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(
            f"{path} is truncated or is not XML ({normalise_text(error)[:80]}): copy it again.",
            "unreadable_file",
            path=str(path),
        ) from None
