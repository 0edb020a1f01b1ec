import numpy as np
import pandas as pd
from reading.assertions import assert_refused, assert_same_cohort, tabulate_rates
from reading.synthetic_studies import REGIONS, read_rates


def test_every_layout_gives_same_cohort(visits, tmp_path):
    expected, scans = read_rates(visits), visits.drop(columns=["dx", "age"])
    by_person = visits.query("visit == 1")[["subject", "visit", "dx"]]
    by_visit = visits[["subject", "visit", "dx", "age"]].sample(frac=1, random_state=0)
    sessions = [subset.drop(columns="visit") for _, subset in visits.groupby("visit")]
    bare = [subset.drop(columns=["dx", "age"]) for subset in sessions]
    wide = by_person.drop(columns="visit").assign(
        **{f"age_ses0{i + 1}": subset["age"].to_numpy() for i, subset in enumerate(sessions)}
    )
    for i, subset in enumerate(bare):
        subset.to_csv(tmp_path / f"volumes_ses-0{i + 1}.csv", index=False)
    scan_ids = visits["subject"] + "_MR" + visits["visit"].astype(str)
    layouts = [
        (visits.drop(columns="visit"), {}),
        (visits.assign(dx=visits["dx"].where(visits["visit"] == 1)), {}),
        (visits.assign(subject=scan_ids).drop(columns="visit"), {}),
        (visits.assign(scan_id=[f"x{i}" for i in range(120)]), {}),
        (visits.drop(columns="dx"), {"clinical": by_person}),
        (scans, {"clinical": by_visit}),
        (visits.drop(columns=["dx", "visit"]), {"clinical": by_visit}),
        (sessions, {}),
        (bare, {"clinical": wide}),
        (bare, {"clinical": wide, "time": "age_ses01,age_ses02,age_ses03"}),
        (tmp_path / "volumes_*.csv", {"clinical": by_visit}),
    ]
    for source, options in layouts:
        assert_same_cohort(read_rates(source, **options), expected)
    with assert_refused("ambiguous_session_columns"):
        read_rates(bare, clinical=wide.rename(columns={"age_ses03": "age_ses00"}))


def test_freesurfer_longitudinal_directories(visits, tmp_path):
    visits = visits.head(24).round(1).assign(fsid=[f"scan{chr(97 + i)}" for i in range(24)])
    for row in visits.to_dict("records"):
        runs = {f"{row['fsid']}.long.{row['subject']}": 1, row["fsid"]: 1.1, row["subject"]: 1.2}
        for directory, bias in runs.items():
            lines = [f"{i} {i} {row[name] * bias} {name}" for i, name in enumerate(REGIONS, 1)]
            (tmp_path / directory / "stats").mkdir(parents=True, exist_ok=True)
            header = "# NRows 3\n# ColHeaders Index SegId Volume_mm3 StructName\n"
            (tmp_path / directory / "stats" / "aseg.stats").write_text(
                header + "\n".join(lines) + "\n"
            )
    clinical = visits[["fsid", "subject", "age", "dx"]].rename(columns={"subject": "fsid-base"})
    cohort = read_rates(tmp_path, clinical=clinical)
    pd.testing.assert_frame_equal(tabulate_rates(cohort), tabulate_rates(read_rates(visits)))
    assert cohort.set_aside.empty


def test_twins_with_scan_like_ids_stay_distinct(visits):
    person = visits.index // 3
    twins = visits.drop(columns="visit").assign(subject=[f"F{i // 2}_T{i % 2}" for i in person])
    np.testing.assert_allclose(read_rates(twins).values, read_rates(visits).values)
