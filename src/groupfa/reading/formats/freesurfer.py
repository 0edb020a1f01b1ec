"""Read FreeSurfer's and FastSurfer's `.stats` files."""

import re
from pathlib import Path

from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular import limits

# For each part of the brain, the first of these files that a subject has is read.
_STATS_FILES = (
    ("aseg.stats", "aseg+DKT.stats"),
    ("lh.aparc.stats", "lh.aparc.DKTatlas.mapped.stats"),
    ("rh.aparc.stats", "rh.aparc.DKTatlas.mapped.stats"),
)
_SURFACE_KINDS = {"GrayVol": "volume", "ThickAvg": "thickness", "SurfArea": "area"}
_FIRST_PARCELS = ("bankssts", "caudalanteriorcingulate", "G&S_frontomargin", "G_and_S_frontomargin")
_LAST_PARCELS = ("insula", "transversetemporal", "S_temporal_transverse")


def find_stats_files(subject: Path) -> list[Path]:
    """Return the files to read in one subject's directory."""
    paths = (
        next((path for name in names if (path := subject / "stats" / name).is_file()), None)
        for names in _STATS_FILES
    )
    return [path for path in paths if path is not None]


def check_same_pipeline(paths: list[Path]) -> None:
    """Raise if some subjects have FreeSurfer's file and others FastSurfer's."""
    for names in _STATS_FILES:
        examples = [next((p for p in paths if p.name.endswith(name)), None) for name in names]
        if examples[0] and examples[1]:
            raise InputError(
                f"{examples[0]} and {examples[1]} are measured in different ways: give the same "
                f"file for every subject, as in 'SUBJECTS/*/stats/{names[1]}'.",
                "mixed_pipelines",
                paths=list(map(str, examples)),
            )


def is_template(path: Path) -> bool:
    """Return True if a stats file belongs to the base template of a longitudinal run."""
    return path.parent.name == "stats" and (path.parent.parent / "base-tps").is_file()


def get_subject(path: Path) -> str:
    """Return the subject that a stats file belongs to."""
    directory = path.absolute().parent
    if directory.name == "stats":
        return directory.parent.name
    for names in _STATS_FILES:
        for name in names:
            if path.name.endswith(name):
                return path.name.removesuffix(name).rstrip("._-") or directory.name
    return path.stem


def read_stats(path: Path) -> dict[str, float]:
    """Return a file's measures, named as `asegstats2table` and `aparcstats2table` name them."""
    limits.check_limit(
        path.stat().st_size, limits.MAX_STATS_BYTES, f"bytes in {path}", "check the file"
    )
    text = path.read_text(encoding="utf-8", errors="replace").replace("\xa0", " ")
    header: dict[str, list[str]] = {}
    totals, rows = [], []
    for line in text.splitlines():
        if line.startswith("# Measure "):
            totals.append([part.strip() for part in line.removeprefix("# Measure ").split(",")])
        elif line.startswith("# ") and not line.startswith("# TableCol"):
            name, *values = line[2:].split() or [""]
            header[name] = values
        elif line.strip() and not line.startswith("#"):
            rows.append(line.split())
    columns = set(header.get("ColHeaders", ()))
    try:
        if "Volume_mm3" in columns or columns >= _SURFACE_KINDS.keys():
            return _parse_table(header, rows, totals, path)
        if not columns and "volumes" in text.partition("\n")[0].lower():
            return _parse_subfields(rows, path)
        if path.name.endswith("brainvol.stats") and totals:
            return _parse_volumes([], totals)
        if not columns and ("Title" in header or "Table" in header or not text.strip()):
            raise ValueError
    except KeyError, IndexError, ValueError:
        raise InputError(
            f"{path} is truncated: copy or make it again.", "unreadable_file", path=str(path)
        ) from None
    if any(path.name.endswith(name) for names in _STATS_FILES for name in names):
        raise InputError(
            f"{path} is truncated or is not a stats file: copy or make it again.",
            "unreadable_file",
            path=str(path),
        )
    raise InputError(
        f"{path} is not a kind of stats file that is read: leave it out, or make a table of it "
        "with asegstats2table.",
        "unsupported_format",
        path=str(path),
    )


def _parse_table(
    header: dict[str, list[str]], rows: list[list[str]], totals: list[list[str]], path: Path
) -> dict[str, float]:
    records = [dict(zip(header["ColHeaders"], row, strict=True)) for row in rows]
    first, last = records[0]["StructName"], records[-1]["StructName"]
    if "Volume_mm3" in records[0]:
        if len(rows) != int(header["NRows"][0]):
            raise ValueError
        return _parse_volumes(records, totals)
    if first in _FIRST_PARCELS and last not in _LAST_PARCELS:
        raise ValueError
    return _parse_surface(records, totals, header.get("hemi", [path.name[:2]])[0])


def _parse_subfields(rows: list[list[str]], path: Path) -> dict[str, float]:
    """Parse a file of subfields or nuclei, which names neither its columns nor its side."""
    side = re.search(r"(?:^|\.)([lr]h)\.", path.name)
    if not rows:
        raise ValueError
    return {
        f"{side[1]}_{re.sub('^(Left|Right)-', '', name)}_volume" if side else name: float(volume)
        for _, _, _, volume, name in rows
    }


def _parse_volumes(records: list[dict[str, str]], totals: list[list[str]]) -> dict[str, float]:
    measures = {row["StructName"]: float(row["Volume_mm3"]) for row in records}
    for long_name, name, *_, value, _ in totals:
        measures[long_name if name in ("eTIV", "ICV") else name] = float(value)
    return measures


def _parse_surface(
    records: list[dict[str, str]], totals: list[list[str]], side: str
) -> dict[str, float]:
    measures = {
        f"{side}_{row['StructName']}_{kind}": float(row[column])
        for column, kind in _SURFACE_KINDS.items()
        for row in records
    }
    return measures | {total[0]: float(total[-2]) for total in totals if total[1] == "eTIV"}
