"""The one table of brain structures: their names in each package, sides and label numbers."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from groupfa.models.data.names import fold_text, to_name_key

type Kind = Literal["volume", "thickness", "area"]
type Role = Literal["region", "minor", "total", "icv"]


class _Structure(NamedTuple):
    name: str  # FreeSurfer's, without the side
    labels: tuple[int, ...]  # left and right, or one on the midline
    size: float  # a round figure for an adult in mm3, good enough to tell mm3 from cm3
    aliases: str = ""
    role: Role = "region"
    has_typical_size: bool = True  # False where healthy or ill people differ tenfold


_PAPER = (
    _Structure("Thalamus", (10, 49), 7000, "thalamusproper thal thapro"),
    _Structure("Caudate", (11, 50), 3600, "caud cau caudatenucleus"),
    _Structure("Putamen", (12, 51), 5000, "put puta"),
    _Structure("Pallidum", (13, 52), 1800, "pal pall globuspallidus"),
    _Structure("Hippocampus", (17, 53), 3800, "hippo hipp"),
    _Structure("Amygdala", (18, 54), 1500, "amyg amy"),
    _Structure("Accumbens-area", (26, 58), 550, "accumbens accumb accu nucleusaccumbens"),
    _Structure("Brain-Stem", (16,), 21000, "brstem brainstem4thventricle"),
)
_OTHER = (
    _Structure("Lateral-Ventricle", (4, 43), 12000, "latvent", has_typical_size=False),
    _Structure("Inf-Lat-Vent", (5, 44), 500, "inferiorlateralventricle", has_typical_size=False),
    _Structure("Cerebellum-White-Matter", (7, 46), 14000),
    _Structure("Cerebellum-Cortex", (8, 47), 53000),
    _Structure("VentralDC", (28, 60), 4000),
    _Structure("choroid-plexus", (31, 63), 700, has_typical_size=False),
    _Structure("3rd-Ventricle", (14,), 1200, has_typical_size=False),
    _Structure("4th-Ventricle", (15,), 1800, has_typical_size=False),
    _Structure("WM-hypointensities", (77,), 2000, has_typical_size=False),
    _Structure("Optic-Chiasm", (85,), 180, has_typical_size=False),
    _Structure("CC_Posterior", (251,), 950),
    _Structure("CC_Mid_Posterior", (252,), 500),
    _Structure("CC_Central", (253,), 500),
    _Structure("CC_Mid_Anterior", (254,), 500),
    _Structure("CC_Anterior", (255,), 900),
    _Structure("CSF", (24,), 1200, has_typical_size=False),
    _Structure("vessel", (30, 62), 40, role="minor", has_typical_size=False),
    _Structure("Cerebral-White-Matter", (2, 41), 230000, role="total"),
    _Structure("Cerebral-Cortex", (3, 42), 240000, "cortex", role="total"),
)
# The Desikan-Killiany parcels, whose labels count from 1001 on the left and 2001 on the right.
_CORTEX = {
    "bankssts": (1, 2500), "caudalanteriorcingulate": (2, 2000), "caudalmiddlefrontal": (3, 6500),
    "cuneus": (5, 3000), "entorhinal": (6, 1800), "fusiform": (7, 10000),
    "inferiorparietal": (8, 14000), "inferiortemporal": (9, 11000), "isthmuscingulate": (10, 2600),
    "lateraloccipital": (11, 12000), "lateralorbitofrontal": (12, 7500), "lingual": (13, 6500),
    "medialorbitofrontal": (14, 5300), "middletemporal": (15, 11500), "parahippocampal": (16, 2100),
    "paracentral": (17, 3700), "parsopercularis": (18, 4500), "parsorbitalis": (19, 2500),
    "parstriangularis": (20, 4000), "pericalcarine": (21, 2200), "postcentral": (22, 9500),
    "posteriorcingulate": (23, 3200), "precentral": (24, 13500), "precuneus": (25, 10000),
    "rostralanteriorcingulate": (26, 2400), "rostralmiddlefrontal": (27, 16000),
    "superiorfrontal": (28, 22000), "superiorparietal": (29, 13000),
    "superiortemporal": (30, 12000), "supramarginal": (31, 11000), "frontalpole": (32, 1000),
    "temporalpole": (33, 2400), "transversetemporal": (34, 1100), "insula": (35, 7000),
}  # fmt: skip
_ICV = re.compile(
    r"((estimated|segmented)?(total)?intracranial(cavity(ic)?)?|[es]?(tiv|icv|ticv))(vol|volume)?"
)
_TOTAL_VOLUME = re.compile(
    r"(brainseg|cortex|cerebralwhitematter|[lr]?h?corticalwhitematter|subcortgray|totalgray"
    r"|supratentorial|mask|ventriclechoroid)vol(notvent)?(surf|vox)?"
)
_MINOR_VOLUME = re.compile(r"5thventricle|(left|right)?(non)?wmhypointensities")
_TOTAL_SURFACE = re.compile(r"([lr])h?(?:mean(?=thick)|white(?=surf))?(thickness|surfarea)\w*")
_PARCEL = re.compile(r"([lr])h[_ .-](?!aparc|ba_exvivo)(.+)[_ .-](volume|thickness|area)")
_AMPERSAND = re.compile(r"&|(?<=^g)[._](?=s_)")  # R rewrites G&S_ as G.S_
_AFFIXES = re.compile(r"^x(?=\d)|(mm[23]?|cm3|ml)$")  # R's prefix to a digit, or a unit
# CAT12's names that mean something else in other spellings, as `lACC` and `Left hip` do.
_CASE_SENSITIVE = {"lAcc": "laccumb", "rAcc": "raccumb", "lHip": "lhippo", "rHip": "rhippo"}
_KINDS: dict[str, Kind] = {
    "volume": "volume", "vol": "volume", "thickness": "thickness", "thickavg": "thickness",
    "area": "area", "surfavg": "area", "surfarea": "area",
}  # fmt: skip
_SIDES = {"left": ("left", "lh", "l"), "right": ("right", "rh", "r")}


@dataclass(frozen=True)
class Measure:
    """What a column measures. Columns named by different packages have equal measures."""

    structure: str
    side: str = ""
    kind: Kind = "volume"
    role: Role = "region"
    size: float | None = None
    has_typical_size: bool = False


def _list_measures(structure: _Structure) -> list[Measure]:
    sides = list(_SIDES) if len(structure.labels) == 2 else [""]
    name, _, size, _, role, is_typical = structure
    return [Measure(name, side, "volume", role, size, is_typical) for side in sides]


def _list_spellings(stem: str, side: str) -> list[str]:
    affixes = _SIDES.get(side, ("",))
    return [spelling for affix in affixes for spelling in (affix + stem, stem + affix)]


def _build_indices() -> tuple[dict[str, Measure], dict[int, str]]:
    measures: dict[str, Measure] = {}
    labels: dict[int, str] = {}
    for structure in _PAPER + _OTHER:
        for label, measure in zip(structure.labels, _list_measures(structure), strict=True):
            labels[label] = f"{measure.side.title()}-{structure.name}".lstrip("-")
            for stem in (to_name_key(structure.name), *structure.aliases.split()):
                for spelling in _list_spellings(stem, measure.side):
                    measures |= dict.fromkeys(
                        (spelling + suffix for suffix in ("", "vol", "volume")), measure
                    )
    for name, _, size, *_ in _PAPER[:-1]:
        measures[to_name_key(name)] = Measure(
            name, "", "volume", "minor", 2 * size, has_typical_size=True
        )
    for parcel, (number, size) in _CORTEX.items():
        for side, hemisphere, base in (("left", "lh", 1000), ("right", "rh", 2000)):
            labels[base + number] = f"{hemisphere}_{parcel}_volume"
            for suffix, kind in _KINDS.items():
                measure = Measure(parcel, side, kind, size=size, has_typical_size=True)
                for stem in (parcel, f"{parcel}cortex", f"{parcel}gyrus"):
                    measures |= dict.fromkeys(
                        (s + suffix for s in _list_spellings(stem, side)), measure
                    )
            measures[f"ctx{hemisphere}{parcel}"] = measures[f"{hemisphere}{parcel}volume"]
    return measures, labels


_MEASURES_BY_KEY, LABELS = _build_indices()
PAPER_MEASURES = tuple(measure for structure in _PAPER for measure in _list_measures(structure))


@cache
def find_measure(column: str) -> Measure | None:
    """Return the brain measure that the name `column` denotes, or None."""
    full_name = to_name_key(_CASE_SENSITIVE.get(column, column))
    name = _AFFIXES.sub("", full_name)
    if measure := _MEASURES_BY_KEY.get(full_name) or _MEASURES_BY_KEY.get(name):
        return measure
    if _ICV.fullmatch(name):
        return Measure("sTIV" if name.startswith("s") else "ICV", role="icv")
    if _TOTAL_VOLUME.fullmatch(name):
        return Measure(name, role="total")
    if _MINOR_VOLUME.fullmatch(name):
        return Measure(name, role="minor")
    side = "left" if name.startswith("l") else "right"
    if (match := _TOTAL_SURFACE.fullmatch(name)) and not name.endswith(("std", "curv", "ind")):
        return Measure("hemisphere", side, _KINDS[match[2]], "total")
    if name[1:2] == "h" and (match := _PARCEL.fullmatch(fold_text(column))):
        role: Role = "total" if match[2].startswith("whole") else "region"
        return Measure(to_name_key(_AMPERSAND.sub("and", match[2])), side, _KINDS[match[3]], role)
    return None


def has_role(column: str, role: Role) -> bool:
    """Return True if `column` is a known measure with this `role`."""
    measure = find_measure(column)
    return measure is not None and measure.role == role


def includes_ventricle(column: str) -> bool:
    """Return True if `column` is FSL FIRST's brain stem, which includes the fourth ventricle."""
    return bool(find_measure(column) and re.match(r"brstem|brainstem4th", to_name_key(column)))


@cache
def get_column_identity(column: str) -> Measure | str:
    """Return a value that is equal for columns of the same measure."""
    return "brstem" if includes_ventricle(column) else find_measure(column) or to_name_key(column)


def split_side(column: str) -> tuple[object, str]:
    """Return what `column` shares with its contralateral column, and its side or a blank."""
    if measure := find_measure(column):
        return (measure.structure, measure.kind), measure.side
    tokens = re.split(r"[\W_]+", fold_text(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column)))
    for side, affixes in _SIDES.items():
        if len(rest := tuple(token for token in tokens if token not in affixes)) == len(tokens) - 1:
            return rest, side
    return column, ""
