"""What a clinician calls the regions, groups, covariates and factors."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import xarray as xr

from groupfa.models.data.brain_regions import Measure, find_measure
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import to_name_key

_SUBCORTEX = {
    "accumbensarea": "accumbens", "brainstem": "brain stem",
    "inflatvent": "inferior lateral ventricle", "ventraldc": "ventral diencephalon",
    "cerebellumwhitematter": "cerebellar white matter", "cerebellumcortex": "cerebellar cortex",
    "3rdventricle": "third ventricle", "4thventricle": "fourth ventricle",
    "wmhypointensities": "white-matter hypointensities", "csf": "CSF",
    "ccposterior": "posterior corpus callosum", "ccmidposterior": "mid-posterior corpus callosum",
    "cccentral": "central corpus callosum", "ccmidanterior": "mid-anterior corpus callosum",
    "ccanterior": "anterior corpus callosum",
}  # fmt: skip
_OTHER_SUBCORTEX = (
    "thalamus, caudate, putamen, pallidum, hippocampus, amygdala, lateral ventricle, "
    "choroid plexus, optic chiasm, vessel, cerebral white matter, cerebral cortex"
)
_DESIKAN_KILLIANY = (
    "caudal anterior cingulate, caudal middle frontal, cuneus, entorhinal, fusiform, "
    "inferior parietal, inferior temporal, isthmus cingulate, lateral occipital, "
    "lateral orbitofrontal, lingual, medial orbitofrontal, middle temporal, parahippocampal, "
    "paracentral, pars opercularis, pars orbitalis, pars triangularis, pericalcarine, postcentral, "
    "posterior cingulate, precentral, precuneus, rostral anterior cingulate, "
    "rostral middle frontal, superior frontal, superior parietal, superior temporal, "
    "supramarginal, frontal pole, temporal pole, transverse temporal, insula"
)
_DESTRIEUX = {
    "G_and_S_frontomargin": "frontomarginal cortex",
    "G_and_S_occipital_inf": "inferior occipital cortex",
    "G_and_S_paracentral": "paracentral lobule", "G_and_S_subcentral": "subcentral cortex",
    "G_and_S_transv_frontopol": "transverse frontopolar cortex",
    "G_and_S_cingul-Ant": "anterior cingulate cortex",
    "G_and_S_cingul-Mid-Ant": "anterior midcingulate cortex",
    "G_and_S_cingul-Mid-Post": "posterior midcingulate cortex",
    "G_cingul-Post-dorsal": "dorsal posterior cingulate gyrus",
    "G_cingul-Post-ventral": "ventral posterior cingulate gyrus", "G_cuneus": "cuneus gyrus",
    "G_front_inf-Opercular": "opercular inferior frontal gyrus",
    "G_front_inf-Orbital": "orbital inferior frontal gyrus",
    "G_front_inf-Triangul": "triangular inferior frontal gyrus",
    "G_front_middle": "middle frontal gyrus", "G_front_sup": "superior frontal gyrus",
    "G_Ins_lg_and_S_cent_ins": "long insular gyrus", "G_insular_short": "short insular gyri",
    "G_occipital_middle": "middle occipital gyrus", "G_occipital_sup": "superior occipital gyrus",
    "G_oc-temp_lat-fusifor": "fusiform gyrus", "G_oc-temp_med-Lingual": "lingual gyrus",
    "G_oc-temp_med-Parahip": "parahippocampal gyrus", "G_orbital": "orbital gyri",
    "G_pariet_inf-Angular": "angular gyrus", "G_pariet_inf-Supramar": "supramarginal gyrus",
    "G_parietal_sup": "superior parietal lobule", "G_postcentral": "postcentral gyrus",
    "G_precentral": "precentral gyrus", "G_precuneus": "precuneus gyrus",
    "G_rectus": "gyrus rectus", "G_subcallosal": "subcallosal gyrus",
    "G_temp_sup-G_T_transv": "Heschl's gyrus",
    "G_temp_sup-Lateral": "lateral superior temporal gyrus",
    "G_temp_sup-Plan_polar": "planum polare", "G_temp_sup-Plan_tempo": "planum temporale",
    "G_temporal_inf": "inferior temporal gyrus", "G_temporal_middle": "middle temporal gyrus",
    "Lat_Fis-ant-Horizont": "horizontal ramus of lateral sulcus",
    "Lat_Fis-ant-Vertical": "vertical ramus of lateral sulcus",
    "Lat_Fis-post": "posterior ramus of lateral sulcus",
    "Pole_occipital": "occipital pole", "Pole_temporal": "temporal pole",
    "S_calcarine": "calcarine sulcus", "S_central": "central sulcus",
    "S_cingul-Marginalis": "marginal cingulate sulcus",
    "S_circular_insula_ant": "anterior circular insular sulcus",
    "S_circular_insula_inf": "inferior circular insular sulcus",
    "S_circular_insula_sup": "superior circular insular sulcus",
    "S_collat_transv_ant": "anterior transverse collateral sulcus",
    "S_collat_transv_post": "posterior transverse collateral sulcus",
    "S_front_inf": "inferior frontal sulcus", "S_front_middle": "middle frontal sulcus",
    "S_front_sup": "superior frontal sulcus", "S_interm_prim-Jensen": "sulcus of Jensen",
    "S_intrapariet_and_P_trans": "intraparietal sulcus",
    "S_oc_middle_and_Lunatus": "middle occipital sulcus",
    "S_oc_sup_and_transversal": "superior occipital sulcus",
    "S_occipital_ant": "anterior occipital sulcus",
    "S_oc-temp_lat": "lateral occipitotemporal sulcus",
    "S_oc-temp_med_and_Lingual": "collateral and lingual sulci",
    "S_orbital_lateral": "lateral orbital sulcus", "S_orbital_med-olfact": "olfactory sulcus",
    "S_orbital-H_Shaped": "H-shaped orbital sulci",
    "S_parieto_occipital": "parieto-occipital sulcus", "S_pericallosal": "pericallosal sulcus",
    "S_postcentral": "postcentral sulcus", "S_precentral-inf-part": "inferior precentral sulcus",
    "S_precentral-sup-part": "superior precentral sulcus", "S_suborbital": "suborbital sulcus",
    "S_subparietal": "subparietal sulcus", "S_temporal_inf": "inferior temporal sulcus",
    "S_temporal_sup": "superior temporal sulcus",
    "S_temporal_transverse": "transverse temporal sulcus",
}  # fmt: skip
_PARCELS = {to_name_key(name): name for name in _DESIKAN_KILLIANY.split(", ")} | {
    "bankssts": "STS banks"
}
_STRUCTURE_NAMES = (
    _SUBCORTEX
    | {to_name_key(name): name for name in _OTHER_SUBCORTEX.split(", ")}
    | {to_name_key(name): words for name, words in _DESTRIEUX.items()}
    | _PARCELS
)
UNSTABLE_NAME = "no stable pattern"
_SEXES = {"f": "females", "m": "males"}
_MIN_RELATIVE_LOADING = 0.7  # of the largest loading, for another to be named with it
_BARE_CODE = re.compile(r"[-+<>=≤≥\d.,\s]+|.|true|false|yes|no", re.IGNORECASE)


def _format_structure_name(measure: Measure | None) -> str | None:
    if measure is None or (name := to_name_key(measure.structure)) not in _STRUCTURE_NAMES:
        return None
    needs_kind = measure.kind != "volume" or name in _PARCELS
    return f"{_STRUCTURE_NAMES[name]} {measure.kind}" if needs_kind else _STRUCTURE_NAMES[name]


def format_region_names(regions: Iterable[str], capital: bool = True) -> dict[str, str]:
    """`Left hippocampus` for `Lhippo`. A column that is unknown, or would clash, keeps its name."""
    names = {}
    for column in regions:
        measure, names[column] = find_measure(column), column
        if measure and (words := _format_structure_name(measure)):
            words = f"{measure.side} {words}".strip()
            names[column] = words[0].upper() + words[1:] if capital else words
    uses = Counter(names.values())
    return {column: name if uses[name] == 1 else column for column, name in names.items()}


def format_group_names(cohort: Cohort) -> dict[str, str]:
    """`CDR 0.5` for the group `0.5` of the column CDR. A group with a real name keeps it."""
    column = cohort.recipe.group if cohort.recipe and cohort.recipe.group else "group"
    if to_name_key(column) in ("sex", "gender", "mf") and set(
        map(to_name_key, cohort.groups)
    ) == set(_SEXES):
        return {group: _SEXES[to_name_key(group)] for group in cohort.groups}
    return {g: f"{column} {g}" if _BARE_CODE.fullmatch(g) else g for g in cohort.groups}


def format_group_heading(name: str) -> str:
    """A group's plain name, with a capital if the word is ours and not the user's."""
    return name.capitalize() if name in _SEXES.values() else name


def format_column_name(cohort: Cohort, column: str) -> str:
    """`age`, `sex`, `site` or `head size` for the column that holds it, and else its own name."""
    roles = cohort.recipe.roles if cohort.recipe else {}
    known = {name: role for role, name in roles.items()} | {cohort.correction.column: "head size"}
    return known.get(column, column)


def format_covariate_name(cohort: Cohort, covariate: str) -> str:
    """`age, curve term 2` for the design's column `cr(age)[2]`, and `sex M` for `sex[M]`."""
    if found := re.fullmatch(r"\w+\(([^:]+)\)\[(\d+)\]", covariate):
        return f"{format_column_name(cohort, found[1])}, curve term {found[2]}"
    if found := re.fullmatch(r"([^:]+)\[([^:]+)\]", covariate):
        return f"{format_column_name(cohort, found[1])} {found[2]}"
    return format_column_name(cohort, covariate)


def list_adjustments(cohort: Cohort) -> list[str]:
    """What the model adjusts for, such as `age` and `head size`."""
    if cohort.recipe is None:
        return list(cohort.covariates)
    columns = [factor.column for term in cohort.recipe.terms for factor in term]
    columns += [str(cohort.correction.column)] * (cohort.correction.method != "none")
    return [format_column_name(cohort, column) for column in dict.fromkeys(columns)]


def describe_leading_structures(regions: Iterable[str], loadings: np.ndarray) -> str:
    """The regions that load most, with the two sides of a structure named once."""
    names, sizes = format_region_names(regions, capital=False), np.abs(loadings)
    columns, sides = list(names), defaultdict(list)
    for index in np.argsort(-sizes):
        sides[_format_structure_name(find_measure(columns[index])) or columns[index]].append(index)
    words = [
        structure
        if others and sizes[others[0]] >= _MIN_RELATIVE_LOADING * sizes[first]
        else names[columns[first]]
        for structure, (first, *others) in sides.items()
        if sizes[first] >= _MIN_RELATIVE_LOADING * sizes.max()
    ]
    named = re.sub(r"( \w+) and (.*)\1$", r" and \2\1", " and ".join(words[:2]))  # one "thickness"
    return "chiefly " * (len(words) > 2) + named


def format_factor_names(tree: xr.DataTree) -> dict[int, str]:
    """Each factor's name in the user's target, or else the regions that load most on it.

    A factor that is stable in no group is not named after regions.
    """
    if "target_name" in tree["factors"].data_vars:
        return tree["factors"].dataset["target_name"].to_series().to_dict()
    loadings = tree["posterior"].dataset["loadings"]
    mean = loadings.values[:, :: max(1, loadings.sizes["draw"] // 200)].mean(axis=(0, 1))
    pooled = np.average(mean, axis=0, weights=tree["constant_data"].dataset["count"].values + 1)
    regions = loadings["region"].values.tolist()
    stable = tree["factors"].dataset["stable"].any("group").values
    return {
        k + 1: describe_leading_structures(regions, own) if stable[k] else UNSTABLE_NAME
        for k, own in enumerate(pooled.T)
    }
