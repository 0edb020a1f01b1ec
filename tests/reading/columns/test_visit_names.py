import numpy as np
import pytest

from groupfa.reading.columns.visit_names import parse_visit


@pytest.mark.parametrize(
    ("name", "years"),
    [
        *[(name, 0) for name in ("bl", "Screening", "baseline_year_1_arm_1", "4_sc", "ses-M00")],
        *[(name, 0.5) for name in ("m06", "6mo", "visit_2_month_6", "6 months after baseline")],
        *[(name, 1) for name in ("y1", "4_m12", "Month 12 (Arm 2: 6 month diet)", "fu12m")],
        *[(name, 1.5) for name in ("1_year_6_months", "year_1_month_6_arm_1")],
        ("2_year_follow_up_y_arm_1", 2),
        ("OAS30001_MR_d1461", 4),
        *[(name, np.nan) for name in ("v02", "init", "visit_2_arm_1", "2015-03-29", "")],
    ],
)
def test_name_states_time(name, years):
    assert parse_visit(name).years == pytest.approx(years, nan_ok=True)
