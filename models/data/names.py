"""Compare and quote the names that people type."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from groupfa.models.runtime.errors import InputError

type Names = str | Sequence[str]


def normalise_text(text: object) -> str:
    """Return `text` in Unicode form NFC, with each run of whitespace reduced to one space."""
    return " ".join(unicodedata.normalize("NFC", str(text)).replace("\0", "").split())


def fold_text(text: object) -> str:
    """Return the form in which `AD`, `ad`, `AD ` and `AD.` are equal."""
    return unicodedata.normalize("NFKC", normalise_text(text)).casefold().rstrip(".")


def to_name_key(name: object) -> str:
    """Return the form in which `Left-Caudate` and `left caudate` are equal."""
    return re.sub(r"[\W_]", "", fold_text(name).replace("%", "pct")) or fold_text(name)


def to_natural_key(text: str) -> list[str]:
    """Return a sort key under which `MR2` comes before `MR10`."""
    return [
        part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", fold_text(text))
    ]


def as_list(names: Names | None) -> list[str]:
    """Convert one name, several or None to a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]


def quote_names(names: Iterable[object], max_count: int = 6) -> str:
    """Quote the first `max_count` names and count the rest, for a one-line message."""
    all_names = list(names)
    text = ", ".join(repr(str(name)[:80]) for name in all_names[:max_count])
    omitted_count = len(all_names) - max_count
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_count(count: int, noun: str) -> str:
    """Return `1 subject` or `2 subjects`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape_control_characters(text: str) -> str:
    """Escape control characters in `text`, which a terminal would interpret and Word rejects."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def parse_named_numbers(arguments: Iterable[str], flag: str) -> dict[str, float]:
    """Parse the arguments NAME=NUMBER that follow `flag` on a command line."""
    numbers = {}
    for argument in arguments:
        name, separator, number = argument.rpartition("=")
        try:
            numbers[name] = float(number if separator else "")
        except ValueError:
            message = f"{flag} has {argument!r}: write a name, = and a number."
            raise InputError(message, "malformed_option", option=flag, value=argument) from None
    return numbers
