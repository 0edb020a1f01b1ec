"""Parse dates as days since the epoch of spreadsheets."""

import numpy as np
import pandas as pd

from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular.audit import Audit, Mask

EPOCH = pd.Timestamp("1899-12-30", tz="UTC")
_UNAMBIGUOUS_FORMATS = [
    *("%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y"),
]
_AMBIGUOUS_SHARE = 12 / 30.4  # of dates, whose day could be a month


def parse_dates(cells: pd.Series, order: str, audit: Audit) -> tuple[Floats, str]:
    """Return days, and how they were read: "dates" if only one way is possible, "dmy" or "mdy".

    `order` decides only if every date could have either the day or the month first.
    """
    column = str(cells.name)
    days, readings = parse_date_readings(cells)
    is_local = np.isfinite(list(readings.values())).any(axis=0)
    if not is_local.any():
        return days, "dates"
    orders = [name for name, values in readings.items() if np.isfinite(values[is_local]).all()]
    if not orders:
        raise _make_mixed_order_error(cells, is_local & np.isnan(readings["dmy"]))
    if len(orders) > 1 and order not in orders:
        raise InputError(
            f"The dates in {column!r} may have the day or the month first: say which with "
            "--time-unit dmy or --time-unit mdy.",
            "ambiguous_date_order",
            column=column,
            option="--time-unit dmy",
        )
    order = order if order in orders else orders[0]
    if not np.isfinite(readings["dmy"] + readings["mdy"]).any():
        days = _restore_swapped_dates(cells, days, int(is_local.sum()), audit)
    return np.where(is_local, readings[order], days), order


def parse_date_readings(cells: pd.Series) -> tuple[Floats, dict[str, Floats]]:
    """Return the unambiguous dates, and the others as read "dmy" and "mdy". Failures are NaN."""
    indices, distinct = pd.factorize(cells)
    text = pd.Series(distinct).astype("string").str.strip().str.removesuffix(".0")
    serial = text.where(text.str.fullmatch(r"[2-4]\d{4}(\.\d+)?"))  # a spreadsheet's day count
    date_part = text.str.replace(r"\s+\d\d?:\d\d.*", "", regex=True)
    days = pd.to_numeric(serial).astype(float)
    days = days.fillna(_parse_formats(text[days.isna()], ["ISO8601"]))
    days = days.fillna(_parse_formats(date_part[days.isna()], _UNAMBIGUOUS_FORMATS))

    def expand_rows(values: pd.Series) -> Floats:
        return np.append(values.reindex(text.index).to_numpy(float), np.nan)[indices]

    readings = {}
    for first, second in ("dm", "md"):
        formats = [f"%{first}{mark}%{second}{mark}%{year}" for mark in "/.-" for year in "Yy"]
        readings[f"{first}{second}y"] = expand_rows(_parse_formats(date_part[days.isna()], formats))
    return expand_rows(days), readings


def _parse_formats(text: pd.Series, formats: list[str]) -> pd.Series:
    days = pd.Series(np.nan, index=text.index)
    for date_format in formats:
        if days.isna().any():
            dates = pd.to_datetime(text[days.isna()], format=date_format, errors="coerce", utc=True)
            days = days.fillna((dates.dt.as_unit("s") - EPOCH) / pd.Timedelta(days=1))
    return days


def _restore_swapped_dates(cells: pd.Series, days: Floats, text_count: int, audit: Audit) -> Floats:
    """Undo a spreadsheet's parsing of dates in the wrong order.

    It converts exactly the dates whose day could be a month, and leaves the others as text.
    """
    is_converted = np.isfinite(days)
    dates = EPOCH + pd.to_timedelta(days[is_converted], "D")
    is_first_of_month = len(dates) > 3 and (dates.day == 1).all()
    if not len(dates) or (dates.day <= 12).mean() < 0.9 or is_first_of_month:
        return days
    chance = _AMBIGUOUS_SHARE ** len(dates) * (1 - _AMBIGUOUS_SHARE) ** text_count
    if chance > 0.01 or (dates.day > 12).any():
        raise _make_mixed_order_error(cells, is_converted)
    parts = pd.DataFrame({"year": dates.year, "month": dates.day, "day": dates.month})
    restored = days.copy()
    restored[is_converted] = (pd.to_datetime(parts, utc=True) - EPOCH) / pd.Timedelta(days=1)
    audit.add_public_note(
        "swapped_dates_restored",
        f"A spreadsheet had swapped the day and month of {len(dates):,} dates in {cells.name!r}: "
        "exactly those with a day up to 12 were date cells. They were swapped back.",
        column=cells.name,
        count=len(dates),
    )
    return restored


def _make_mixed_order_error(cells: pd.Series, is_example: Mask) -> InputError:
    subject, value = next(iter(cells[is_example].items()))
    return InputError(
        f"Some dates in {cells.name!r} seem to have the day first and some the month "
        f"({str(value)!r} for {subject!r}): write them all like 2020-12-31.",
        "mixed_date_order",
        column=cells.name,
        subject=subject,
    )
