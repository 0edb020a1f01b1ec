"""Put the sentences, tables and figures in order, and number them."""

import json
from collections import Counter
from dataclasses import replace
from itertools import chain

from groupfa.analysis.report import figures
from groupfa.analysis.report.factor_section import (
    FACTOR_FIGURE_NAMES,
    build_factor_section,
    iter_factor_figures,
)
from groupfa.analysis.report.figures import select_pictures
from groupfa.analysis.tables import journal_tables, supporting_tables
from groupfa.analysis.tables.demographics import build_characteristics_tables, build_flow_table
from groupfa.analysis.tables.rate_tables import build_annual_change_tables, build_trial_section
from groupfa.analysis.text import answer, next_steps, trust
from groupfa.analysis.text.cohort_phrases import choose_mean_noun, describe_participants
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Document, Exhibit, Picture, Section, Table
from groupfa.analysis.text.methods import build_methods, list_references
from groupfa.models.data.names import escape_control_characters
from groupfa.models.data.notes import Topic

FIGURE_NAMES = (
    *FACTOR_FIGURE_NAMES,
    *("brain-differences", "differences", "trajectories", "correlations", "measure", "comparison"),
    *("residual-correlations", "traces"),
)
_HEADLINE_FIGURES = (
    "brain-differences",
    "differences",
    "trajectories",
    "brain-loadings",
    "loadings",
)


def build_document(evidence: Evidence, vector: bool = False) -> Document:
    """Draw the figures, as PDF too if `vector`, and write everything around them."""
    pictures = figures.render_pictures(
        chain(figures.iter_figures(evidence), iter_factor_figures(evidence)), vector
    )
    assert set(pictures) <= set(FIGURE_NAMES)
    headline = next((name for name in _HEADLINE_FIGURES if name in pictures), None)
    headline = headline if evidence.fit.is_converged else None
    main, further = Counter[str](), Counter[str]()
    results = _label_exhibits(_build_results(evidence, pictures), "", main)
    described = _label_exhibits(
        build_methods(evidence, figures.list_drawn_atlases(evidence)), "", main
    )
    notices, (level, banner) = (
        trust.list_reading_notes(evidence, Topic.SYNTHETIC),
        trust.build_banner(evidence),
    )
    shown = {x.name: x for part in results for x in part.exhibits if isinstance(x, Picture)}
    return Document(
        title="Multi-group factor analysis",
        notices=notices,
        trust=level,
        banner=list(map(escape_control_characters, banner)),
        answer=answer.summarise_findings(evidence),
        headline=shown.get(headline or ""),
        steps=next_steps.list_steps(evidence),
        results=results,
        methods=described,
        references=list_references([*notices, *(section.paragraph for section in described)]),
        supplement=_label_exhibits(_build_supplement(evidence, pictures), "S", further),
        working=_label_exhibits(_build_appendix(evidence), "S", further),
        reproduction=next_steps.format_reproduction(evidence),
    )


def _build_results(evidence: Evidence, pictures: dict[str, Picture]) -> list[Section]:
    sections = [
        Section(
            "Participants",
            [describe_participants(evidence)],
            [build_flow_table(evidence), *build_characteristics_tables(evidence)],
        ),
        Section(
            f"Differences in {choose_mean_noun(evidence)}",
            answer.describe_means(evidence) + answer.describe_icv_sensitivity(evidence)[1],
            [
                *select_pictures(pictures, "brain-differences", "differences"),
                *journal_tables.build_difference_tables(evidence),
                *journal_tables.build_icv_tables(evidence),
            ],
        ),
        Section(
            "Rates of change",
            answer.describe_fastest_change(evidence),
            [*select_pictures(pictures, "trajectories"), *build_annual_change_tables(evidence)],
        ),
        Section(
            "Differences in covariance",
            answer.describe_covariance(evidence),
            [
                *journal_tables.build_test_tables(evidence),
                *select_pictures(pictures, "correlations"),
                *journal_tables.build_correlation_tables(evidence),
            ],
        ),
    ]
    sections.append(build_factor_section(evidence, pictures))
    if evidence.measure is not None:
        exhibits = [
            *select_pictures(pictures, "measure"),
            *journal_tables.build_measure_tables(evidence),
        ]
        title = f"{evidence.measure.name} and the factors"
        sections.append(Section(title, answer.describe_measure(evidence), exhibits))
    return [
        *sections,
        build_trial_section(evidence),
        Section(
            "Telling the groups apart",
            trust.describe_accuracy(evidence),
            [*journal_tables.build_accuracy_tables(evidence)],
        ),
        Section(
            "Choice of model",
            trust.describe_recommendation(evidence),
            [
                *select_pictures(pictures, "comparison"),
                *journal_tables.build_comparison_tables(evidence),
            ],
        ),
        Section(
            "Convergence and fit",
            [
                evidence.to_public_text(evidence.fit.tree.attrs["verdict"]),
                *trust.list_sampling_notes(evidence),
                *trust.describe_checks(evidence),
                *trust.describe_prior_sensitivity(evidence),
            ],
        ),
        Section("Caveats", trust.list_caveats(evidence)),
    ]


def _build_supplement(evidence: Evidence, pictures: dict[str, Picture]) -> list[Section]:
    checks = [
        *supporting_tables.build_check_tables(evidence),
        *select_pictures(pictures, "residual-correlations"),
    ]
    return [
        Section(
            "Checks of the model",
            [],
            [*checks, *supporting_tables.build_factor_rule_tables(evidence)],
        ),
        Section(
            "The sampler",
            [],
            [
                supporting_tables.build_convergence_table(evidence),
                *select_pictures(pictures, "traces"),
            ],
        ),
        Section("Unadjusted comparison", [], [*supporting_tables.build_anova_tables(evidence)]),
    ]


def _build_appendix(evidence: Evidence) -> list[Section]:
    versions = json.loads(evidence.fit.tree.attrs["versions"])
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    return [
        Section("Other estimates", [], [*supporting_tables.build_parameter_tables(evidence)]),
        Section(
            "How the input was read",
            trust.list_reading_notes(evidence, Topic.DEFAULTS, Topic.HOUSEKEEPING),
        ),
        Section("Reporting checklist", [], [supporting_tables.build_checklist_table(evidence)]),
        Section("Software", [f"{software}."]),
    ]


def _label_exhibits(sections: list[Section], prefix: str, counts: Counter[str]) -> list[Section]:
    """The sections that hold anything, with labels in reading order and no control characters."""

    def labelled(exhibit: Exhibit) -> Exhibit:
        kind = "Table" if isinstance(exhibit, Table) else "Figure"
        counts[kind] += 1
        label = f"{kind} {prefix}{counts[kind]}"
        if isinstance(exhibit, Picture):
            return replace(exhibit, label=label, caption=escape_control_characters(exhibit.caption))
        header, *rows = (
            list(map(escape_control_characters, row)) for row in (exhibit.header, *exhibit.rows)
        )
        return Table(
            escape_control_characters(exhibit.caption),
            header,
            rows,
            escape_control_characters(exhibit.note),
            label,
        )

    return [
        Section(
            escape_control_characters(s.title),
            list(map(escape_control_characters, s.sentences)),
            list(map(labelled, s.exhibits)),
        )
        for s in sections
        if s.sentences or s.exhibits
    ]
