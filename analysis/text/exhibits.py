"""The parts of a document, in no format. Every text in them is literal."""

from dataclasses import dataclass, field

import numpy as np

from groupfa.analysis.base.wording import format_list

PAGE_WIDTH = 116  # letters across a table in type of the usual size


def _estimate_text_width(text: str) -> float:
    return sum(1.4 if c.isupper() or c in "-±" else 0.6 if c in " .,()" else 1.15 for c in text)


@dataclass(frozen=True)
class Table:
    """A row with one cell is a subheading. A first cell that starts with a space is indented."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    label: str = ""

    @property
    def column_widths(self) -> list[float]:
        """How wide each column is. In a table too wide for a page, words wrap, not numbers."""
        columns = list(zip(self.header, *(row for row in self.rows if len(row) > 1), strict=True))
        words = np.array(
            [max(map(_estimate_text_width, " ".join(own).split()), default=1) for own in columns]
        )
        whole = np.array(
            [max(len(own[0]) / 3, *map(_estimate_text_width, own[1:]), 0) for own in columns]
        )
        least = np.where(self.is_text, np.maximum(words, np.minimum(whole, 24)), whole)
        least = np.minimum(np.maximum(least, words), 30) + 2
        wanted = np.maximum(whole + 2 - least, 0)
        return list(
            least + wanted * np.clip((PAGE_WIDTH - least.sum()) / max(wanted.sum(), 1), 0, 1)
        )

    @property
    def is_text(self) -> list[bool]:
        """Whether each column is set flush left, and not centred as numbers are."""
        body = [row for row in self.rows if len(row) > 1]
        return [
            index == 0 or any(len(cell) > 12 and cell[0].isalpha() for cell in cells)
            for index, (_, *cells) in enumerate(zip(self.header, *body, strict=True))
        ]


@dataclass(frozen=True)
class Picture:
    """A figure that is already drawn. Its sizes are in inches, and `pdf` may be empty."""

    name: str
    caption: str
    png: bytes = field(repr=False)
    pdf: bytes = field(repr=False)
    width: float
    height: float
    label: str = ""

    @property
    def stem(self) -> str:
        """Its files in a folder of results, without their suffix."""
        return f"figures/groupfa-{self.name}"


type Exhibit = Table | Picture


@dataclass(frozen=True)
class Section:
    """A paragraph, and what supports it."""

    title: str
    sentences: list[str]
    exhibits: list[Exhibit] = field(default_factory=list)

    @property
    def paragraph(self) -> str:
        """The sentences, followed by where to look."""
        text, cited = " ".join(self.sentences), []
        for kind in ("Figure", "Table"):
            numbers = [x.label.split()[1] for x in self.exhibits if x.label.startswith(kind)]
            cited += [f"{kind}{'s' * (len(numbers) > 1)} {format_list(numbers)}"] * bool(numbers)
        link = ", and " if " and " in "".join(cited) else " and "
        return f"{text} See {link.join(cited)}." if text and cited else text


@dataclass(frozen=True)
class Step:
    """Something to try next. A fit that was made in Python has no `command`."""

    reason: str
    command: str
    call: str


@dataclass(frozen=True)
class Document:
    """Everything that the page, the Word file and the LaTeX file say.

    Attributes:
        notices: what comes before all else, such as that the subjects are synthetic.
        trust: `good`, `doubtful` or `bad`, with the sentences in `banner`.
        answer: each paragraph's topic, and its text.
        headline: the figure under the `answer`. It is also among the `results`.
        supplement: what a journal would put in one.
        working: what only the analyst needs.
    """

    title: str
    notices: list[str]
    trust: str
    banner: list[str]
    answer: list[tuple[str, str]]
    headline: Picture | None
    steps: list[Step]
    results: list[Section]
    methods: list[Section]
    references: list[str]
    supplement: list[Section]
    working: list[Section]
    reproduction: str

    @property
    def pictures(self) -> list[Picture]:
        sections = (*self.results, *self.supplement, *self.working)
        return [x for section in sections for x in section.exhibits if isinstance(x, Picture)]
