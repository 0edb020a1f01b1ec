import nibabel
import numpy as np
import pandas as pd
import pytest
from reading.assertions import (
    assert_refused,
    assert_same_cohort,
    get_note,
    list_note_codes,
    restore_units,
)

from groupfa.reading import read
from groupfa.reading.formats.freesurfer import read_stats
from groupfa.reading.formats.label_images import infer_subjects, read_image
from groupfa.reading.tabular.audit import Cause


def write_stats(directory, name, volumes):
    (directory / "stats").mkdir(parents=True, exist_ok=True)
    rows = "".join(f"{volume} {region}\n" for region, volume in volumes.items())
    header = f"# NRows {len(volumes)}\n# ColHeaders Volume_mm3 StructName\n"
    (directory / "stats" / name).write_text(header + rows)


def test_subfields_from_stats_files_and_side_tables(use_case):
    use_case("subfield-stats")
    for source, people in (("subjects/*/stats/*.stats", 8), ("?h.subfields.tsv", 30)):
        cohort = read(source, regions="*")
        assert (cohort.values.shape, len(cohort.pairs)) == ((people, 12), 6)
    sides = [pd.read_csv(f"{side}.subfields.tsv", sep="\t", index_col=0) for side in ("lh", "rh")]
    np.testing.assert_allclose(restore_units(cohort), np.dstack(sides).reshape(30, 12))


def test_stats_files_match_table_row(shared):
    directory = shared / "data/aomic"
    for stats, name in (("aseg", "aseg_volume"), ("lh.aparc", "lh_aparc_thickness")):
        row = pd.read_csv(directory / f"{name}.tsv", sep="\t", index_col=0).loc["sub-0001"]
        if stats != "aseg":
            row = row.iloc[:34]
        measures = read_stats(directory / f"sub-0001/stats/{stats}.stats")
        np.testing.assert_allclose([measures[column] for column in row.index], row)


def test_truncated_stats_file_excludes_its_subject(table, regions, tmp_path):
    for i, row in table.iterrows():
        lines = [
            f"# Measure EstimatedTotalIntraCranialVol, eTIV, ICV, {row.eTIV}, mm^3",
            "# NRows 5",
            "# ColHeaders NVoxels Volume_mm3 StructName",
            *(
                f"1 {row[name]} {name.replace('-Proper', '') if i % 2 else name}"
                for name in regions
            ),
        ]
        (tmp_path / row.subject / "stats").mkdir(parents=True)
        (tmp_path / row.subject / "stats/aseg.stats").write_text(
            "\n".join(lines[: 6 if i == 7 else 8])
        )
    cohort = read(tmp_path, "dx", clinical=table[["subject", "dx"]])
    assert_same_cohort(cohort, read(table.drop(7), "dx"))
    assert cohort.set_aside.subject.tolist() == ["007"]
    assert cohort.flow == {Cause.DAMAGED: 1}


@pytest.mark.parametrize(
    ("name", "kind"),
    [("{}_all_fast_firstseg.nii.gz", nibabel.Nifti1Image), ("{}/mri/aseg.mgz", nibabel.MGHImage)],
)
def test_volume_is_voxel_count_times_voxel_size(tmp_path, name, kind):
    for subject, length in (("a", 10), ("b", 12), ("c", 17)):
        voxels = np.zeros((20, 20, 20), dtype=np.int32)
        voxels[:length, :10, :10], voxels[:length, 10:, :9] = 17, 53
        path = tmp_path / name.format(subject)
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(kind(voxels, np.diag([-0.5, 2, 3, 1])), path)
    assert read_image(path) == {"Left-Hippocampus": 5100, "Right-Hippocampus": 4590}
    cohort = read(tmp_path)
    assert cohort.subjects == ("a", "b", "c")
    np.testing.assert_allclose(
        (cohort.centre + cohort.scale * cohort.values)[:, 0], [3000, 3600, 5100]
    )
    assert "icv_not_found" in list_note_codes(cohort)


def test_intensity_image_is_refused(tmp_path):
    voxels = np.arange(1000, dtype=np.int16).reshape(10, 10, 10)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "T1.nii")
    with assert_refused("not_label_image"):
        read(tmp_path / "T1.nii")


def test_templates_are_excluded(table, regions, tmp_path):
    names = ["fsaverage", "lonely"]
    for person in ("a", "b", "c"):
        names += [f"{person}_base", *(f"{person}_{n}" for n in (1, 2))]
        names += [f"{person}_{n}.long.{person}_base" for n in (1, 2)]
    for row, name in enumerate(names):
        write_stats(tmp_path / name, "aseg.stats", table.loc[row, regions].to_dict())
    (tmp_path / "lonely/base-tps").write_text("d_1\nd_2\n")
    clinical = pd.DataFrame({"subject": ["a", "b", "c"], "age": [60, 70, 80]})
    for source in (tmp_path, tmp_path / "*/stats/aseg.stats"):
        cohort = read(source, clinical=clinical, repeats="last")
        assert cohort.subjects == tuple(f"{person}_2.long.{person}_base" for person in "abc")
        assert Cause.NO_CLINICAL_ROW not in cohort.flow


def test_fastsurfer_stats_files(table, regions, tmp_path):
    for row in range(4):
        volumes = table.loc[row, regions].to_dict() | {"CC_Central": 0.0}
        write_stats(tmp_path / f"s{row}", "aseg+DKT.stats", volumes)
    cohort = read(tmp_path, regions="all")
    assert cohort.regions == tuple(regions)
    assert get_note(cohort, "empty_regions").fields["columns"] == ["CC_Central"]
    write_stats(tmp_path / "s0", "aseg.stats", table.loc[9, regions].to_dict())
    with assert_refused("mixed_pipelines"):
        read(tmp_path)


def test_other_stats_files(tmp_path):
    path = tmp_path / "brainvol.stats"
    path.write_text("# Measure Cortex, CortexVol, Total cortex, 5000.5, mm^3\n")
    assert read_stats(path) == {"CortexVol": 5000.5}
    path = tmp_path / "lh.BA_exvivo.stats"
    path.write_text("# ColHeaders StructName SurfArea GrayVol ThickAvg\nBA1_exvivo 600 1900 2.3\n")
    assert read_stats(path)["lh_BA1_exvivo_thickness"] == 2.3
    path = tmp_path / "lh.w-g.pct.stats"
    path.write_text("# ColHeaders Index Area_mm2 StructName Mean\n1 900 bankssts 21.5\n")
    with assert_refused("unsupported_format"):
        read_stats(path)


def test_scaled_label_image(tmp_path):
    voxels = np.zeros((10, 10, 10))
    voxels[:3], voxels[3:5], voxels[9] = 10, 16, 58
    path = tmp_path / "small_01_all_fast_firstseg.nii.gz"
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4), dtype=np.int16), path)
    assert 10 not in nibabel.load(path).get_fdata()
    assert read_image(path) == {"Left-Thalamus": 300, "BrStem": 200, "Right-Accumbens-area": 100}
    assert infer_subjects([path]) == ["small_01"]


def test_cat12_directory(table, tmp_path):
    for name in ("label", "report"):
        (tmp_path / name).mkdir()
    for row in table[:8].to_dict("records"):
        volumes = f"[{row['Left-Hippocampus'] / 1000};{row['Right-Hippocampus'] / 1000}]"
        (tmp_path / f"label/catROI_{row['subject']}.xml").write_text(
            "<S><aal3><names><item>lHip</item></names><data><Vgm>1</Vgm></data></aal3>"
            "<neuromorphometrics><names><item>lHip</item><item>rHip</item></names>"
            f"<data><Vgm>{volumes}</Vgm></data></neuromorphometrics></S>"
        )
        (tmp_path / f"report/cat_{row['subject']}.xml").write_text(
            f"<S><subjectmeasures><vol_TIV>{row['eTIV'] / 1000}</vol_TIV></subjectmeasures></S>"
        )
    assert_same_cohort(read(tmp_path), read(table[:8], regions="*Hippocampus"))


def test_xml_entities_are_not_resolved(tmp_path):
    (tmp_path / "value.txt").write_text("3.1")
    (tmp_path / "catROI_a.xml").write_text(
        f'<!DOCTYPE S [<!ENTITY x SYSTEM "{(tmp_path / "value.txt").as_uri()}">]>'
        "<S><a><names><item>lHip</item></names><data><Vgm>&x;</Vgm></data></a></S>"
    )
    with assert_refused("unsupported_format"):
        read(tmp_path / "catROI_a.xml")
