"""A file at each stated limit, and the command that reads it."""

import json
import sys
import zipfile
from functools import partial
from itertools import chain

import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet
from timing import GROUPFA

import groupfa as gfa
from groupfa.models.data.brain_regions import LABELS
from groupfa.reading.tabular import limits

_LIMIT_FRACTION = 0.98  # of a limit on bytes
_MAX_SHAPE = 500_000, limits.get_max_file_bytes() // limits.MIN_CELL_BYTES // 500_000


def _make_table(rows, columns):
    """The twin's rows over and over, with as many clinical scores as make up the columns."""
    rng, twin = np.random.default_rng(0), gfa.twin_table()
    table = twin.sample(rows, replace=True, random_state=rng, ignore_index=True)
    table.iloc[:, 6:] = (table.iloc[:, 6:] * rng.normal(1, 0.02, (rows, 15))).round(1)
    table["subject"] = [f"sub-{i:07d}" for i in range(rows)]
    scores = pa.array(rng.integers(10_000, 99_999, rows) / 100)
    others = {f"score_{i}": scores for i in range(columns - table.shape[1])}
    return pa.table({name: pa.array(table[name]) for name in table} | others)


def _build_inspect_command(path):
    return [GROUPFA, "inspect", path, "--group", "diagnosis"]


def _write_text_case(rows, columns, folder):
    options = csv.WriteOptions(quoting_style="none")
    csv.write_csv(_make_table(rows, columns), folder / "table.csv", options)
    return _build_inspect_command(folder / "table.csv")


def _write_parquet_case(rows, columns, folder):
    parquet.write_table(_make_table(rows, columns), folder / "table.parquet")
    return _build_inspect_command(folder / "table.parquet")


def _write_workbook(rows, path):
    """Write one of 500 columns, and return its unpacked size."""
    table, book = _make_table(rows, 500).to_pandas(), openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in chain([list(table)], table.itertuples(index=False, name=None)):
        sheet.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _write_workbook_case(folder):
    path = folder / "table.xlsx"
    # Later rows take a little more, since each cell holds its row's number.
    _write_workbook(
        int(0.94 * 1000 * limits.MAX_WORKBOOK_BYTES / _write_workbook(1000, path)), path
    )
    return _build_inspect_command(path)


def _write_summary_case(folder):
    rng, regions = np.random.default_rng(0), 1000
    table = pd.DataFrame(rng.normal(5000, 300, (2 * regions, regions))).add_prefix("volume_")
    summary = gfa.summarise(gfa.read(table, regions="volume*", icv=None))
    groups = int(_LIMIT_FRACTION * limits.MAX_SUMMARY_BYTES / len(json.dumps(summary)))
    summary["groups"] = [summary["groups"][0] | {"name": f"group {i}"} for i in range(groups)]
    (folder / "site.json").write_text(json.dumps(summary))
    return [GROUPFA, "inspect", folder / "site.json"]


def _write_image_case(folder):
    """The image is read alone, since a cohort needs many."""
    side, path = round(limits.MAX_VOXELS ** (1 / 3)), folder / "aseg.nii.gz"
    labels = np.random.default_rng(0).choice(list(LABELS)[:40], (side // 16,) * 3)
    voxels = np.kron(labels.astype(np.float32), np.ones((16,) * 3, np.float32))
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), path)
    script = "import pathlib, sys; from groupfa.reading.formats.label_images import read_image; "
    return [sys.executable, "-c", script + "read_image(pathlib.Path(sys.argv[1]))", path]


CASES = {
    "width": partial(_write_text_case, 400, limits.MAX_COLUMNS),
    "text": partial(_write_text_case, *_MAX_SHAPE),
    "parquet": partial(_write_parquet_case, *_MAX_SHAPE),
    "workbook": _write_workbook_case,
    "summary": _write_summary_case,
    "image": _write_image_case,
}
