"""Classify columns by name: IDs, ages, sexes, sites, dates, delays and visits."""

import re
from collections.abc import Iterable
from enum import StrEnum
from functools import cache

from groupfa.models.data.names import to_name_key

normalise_name = cache(to_name_key)


class Role(StrEnum):
    """What a column that is not a brain measure holds."""

    PERSON_ID = "person_id"
    RECORD_ID = "record_id"  # which may number a scan or a record, not a person
    AGE = "age"
    SEX = "sex"
    SITE = "site"
    DATE = "date"
    BIRTH_DATE = "birth_date"
    DELAY = "delay"
    VISIT = "visit"


TIME_ROLES = (Role.DATE, Role.DELAY, Role.AGE, Role.VISIT)

_PERSON_IDS = (
    "participantid subject subjectid subjid subid participant patientid ptid eid rid naccid "
    "personid subj sub subjects subjectname patient"
)
_EVENT = "(?:exam|scan|visit|mri?|acq|acquisition|study|session|interview)"
_YEARS = "(?:(?:in)?(?:years?|yrs?|y))?"
_SITE_PREFIX = "(?:mri?|scan(?:ning)?|imaging|acq(?:uisition)?|study|recruit\\w*|\\w*assessment)?"
_SITE_SUFFIX = "(?:id|name|code|no|num|number|label|key|model|type)?"
_SCANNER_SUFFIX = rf"(?:make|brand|model|manufacturer|vendor|site|serial|field\w*)?{_SITE_SUFFIX}"
_ORIGIN = "(?:bl|base(?:line)?|entry|enrol\\w*|first\\w*|screening|start|birth|injury|onset)"
# Patterns of normalised names. Within a role, an earlier pattern is preferred.
_PATTERNS: list[tuple[Role, str]] = [
    (Role.RECORD_ID, r"measure(?:volume|mean)|[lr]h(?:aparc|baexvivo)\w*(?:volume|thickness|area)"),
    (Role.RECORD_ID, "fsid"),
    *((Role.PERSON_ID, name) for name in [*_PERSON_IDS.split(), "fsidbase"]),
    *((Role.RECORD_ID, name) for name in ("id", "recordid", "caseid", "scanid", "mriid", "mrid")),
    (Role.RECORD_ID, "rownames"),
    (Role.AGE, f"(?:age(?:at)?{_EVENT}|{_EVENT}age){_YEARS}"),
    (Role.AGE, f"(?:age|âge|alter|edad|età|idade|leeftijd){_YEARS}|naccage|ptage"),
    (Role.AGE, "age(?:in)?(?:months|days|weeks)"),
    (Role.SEX, "sex|mf|biologicalsex|sexatbirth|ptsex|sexe|sexo|geschlecht"),
    (Role.SEX, "gender|ptgender"),
    (Role.SEX, "(?:is)?(?:fe)?male"),
    (Role.SITE, f"{_SITE_PREFIX}(?:site|cent(?:re|er)|hospital|clinic|institution){_SITE_SUFFIX}"),
    (Role.SITE, f"(?:mri?|t1w?)?(?:scanner|machine){_SCANNER_SUFFIX}|stationname"),
    (Role.SITE, r"(?:mri?)?(?:manufacturers?(?:model(?:name)?)?|vendor)|deviceserialnumber"),
    (Role.SITE, r"(?:mri?|magnetic)?(?:fieldstrength|fldstreng)(?:t|tesla)?|tesla"),
    (Role.SITE, "(?:dataset|study|batch)(?:name)?|(?:redcap)?dataaccessgroup"),
    (Role.DATE, f"{_EVENT}?date(?:time)?|date(?:of)?{_EVENT}|acqtime"),
    (Role.BIRTH_DATE, "(?:pt)?dob|birth(?:date|day)|date(?:of)?birth"),
    (
        Role.DELAY,
        f"(?:mr)?delay|(?:day|week|month|year)s(?:(?:from|since)?{_ORIGIN}|to{_EVENT})?",
    ),
    (
        Role.VISIT,
        "ses|(?:session|visit|timepoint|wave)(?:id|name|label|code|number|no)?|viscode2?"
        "|(?:redcap)?eventname",
    ),
]
_ANY_PATTERN = re.compile("|".join(f"({pattern})" for _, pattern in _PATTERNS))
_WORD_RANK = len(_PATTERNS)
_AGE_AT = re.compile(rf"age(at|[tv]\d|{_ORIGIN}$)")
_NOT_OWN_AGE = re.compile(
    "onset|death|died|diag|dx|edu|school|mother|father|matern|patern|parent|brain|predict|gap|"
    "delta|diff|sq|gestation|menarche|menopause|start|stop|quit|retire|unit|match"
)
_PLAIN_AGE_RANK = next(i for i, (role, _) in enumerate(_PATTERNS) if role == Role.AGE) + 1


@cache
def classify_column(column: str) -> tuple[Role | None, int]:
    """Return a column's role, and its rank among the columns of that role. Lower is preferred."""
    name = normalise_name(column)
    if (match := _ANY_PATTERN.fullmatch(name)) and match.lastindex:
        return _PATTERNS[match.lastindex - 1][0], match.lastindex - 1
    has_age = "age" in name and ("age" in split_words(column) or _AGE_AT.match(name))
    if has_age and not _NOT_OWN_AGE.search(name):
        return Role.AGE, _WORD_RANK
    if ("sex" in name or "gender" in name) and {"sex", "gender"} & set(split_words(column)):
        return Role.SEX, _WORD_RANK
    return None, 0


@cache
def get_role(column: object) -> Role | None:
    """Return the role that a column's name implies."""
    return classify_column(str(column))[0]


def find_role_columns(columns: Iterable[str], *roles: Role) -> list[str]:
    """Return the columns that have one of `roles`, in order of preference."""
    matches = [column for column in columns if classify_column(column)[0] in roles]
    return sorted(matches, key=lambda column: classify_column(column)[1])


def has_standard_name(column: str) -> bool:
    """Return True if the whole name implies the role, not just one word, as in `age_ses02`."""
    return classify_column(column)[1] < _WORD_RANK


def is_age_in_years(column: str) -> bool:
    """Return True for the usual names of an age in years. NDA's `interview_age` is in months."""
    role, rank = classify_column(column)
    return role == Role.AGE and rank <= _PLAIN_AGE_RANK and normalise_name(column) != "interviewage"


@cache
def is_id_column(column: object) -> bool:
    """Return True if the name is a usual one for IDs."""
    return get_role(column) in (Role.PERSON_ID, Role.RECORD_ID)


def has_id_suffix(column: str) -> bool:
    """Return True for names such as `Donor ID`, whose last word is ID."""
    return normalise_name(column).endswith("id") and split_words(column)[-1:] == ["id"]


def split_words(column: str) -> list[str]:
    """Split a name at separators and changes of case, into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)]
