"""Decides which spellings are one class, which mean no label, and which are likely mistakes."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import OSA

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.errors import UserError, format_truncated_list

NONE_ANSWER = "(none)"  # The image belongs to no class.
SKIP_ANSWER = "(skip)"  # The image must not be suggested again.
MARKERS = (NONE_ANSWER, SKIP_ANSWER)
CLASSES_HINT = "If it is a class, list all classes with --classes."

_MISSING_VALUE_PATTERN = re.compile(
    r"[-?_.\u2010-\u2015\u2212 ]*|-1|\\n|[#<\[(]?"
    r"(n[./]?a\.?|nan|nat|null|nil|none|undefined|tbd|todo"
    r"|(un|not?[ _-]?)label(l?ed)?|value!|ref!)[>\])]?"
)
# These name a class in some data sets and the absence of a label in others.
_AMBIGUOUS_KEYS = frozenset(
    {"unknown", "unk", "unsure", "missing", "unsorted", "unclassified", "unassigned"}
)
_CONFIRMATION_KEYS = frozenset(
    {"ok", "okay", "yes", "y", "no", "n", "x", "true", "false", "correct", "incorrect", "right"}
    | {"wrong", "same", "✓", "✔", "✅", "✗", "❌"}
)
_INTEGER_PATTERN = re.compile(r"(-?)0*([0-9]+)(?:[.,]0+)?")
_SEPARATOR_PATTERN = re.compile(r"(?<=[^\W_])[-_. ]+(?=[^\W_])|(?<=\w)[.,;]$")
_ENUMERATOR_PATTERN = re.compile(
    r"\d+|(?<=[-_ ])\w$"
)  # `grade 1` and `grade 2`; `type a`, `type b`.
_MAX_EDIT_DISTANCE = 2
_MIN_TYPO_LENGTH = 3  # Shorter names, such as letters, differ by one edit on purpose.
_MIN_ESTABLISHED_LABEL_COUNT = 3


def normalize_class_name(name: ClassName) -> str:
    """Returns `name` in NFC, without outer whitespace, zero-width spaces or no-break spaces."""
    text = re.sub("[\u200b\u2060\ufeff]", "", unicodedata.normalize("NFC", str(name)))
    return re.sub("[\xa0\u2007\u202f]", " ", text).strip()


def get_class_key(name: ClassName) -> str:
    """Returns a key that is equal for all spellings of one class: `Dog` and `dog`, `01` and `1.0`."""
    text = " ".join(unicodedata.normalize("NFKC", normalize_class_name(name)).casefold().split())
    return "".join(match.groups()) if (match := _INTEGER_PATTERN.fullmatch(text)) else text


def is_missing_value(name: ClassName) -> bool:
    """Returns whether `name` is a usual way to write that there is no label, such as `NA` or `?`."""
    key = get_class_key(name)
    return key not in MARKERS and bool(_MISSING_VALUE_PATTERN.fullmatch(key))


def is_ambiguous_name(name: ClassName) -> bool:
    """Returns whether `name` may be a class as well as the absence of a label, such as `unknown`."""
    return get_class_key(name) in _AMBIGUOUS_KEYS


def parse_classes(values: str | Sequence[ClassName]) -> dict[str, str]:
    """Reads the value of `--classes`.

    Args:
        values: `name` or `name: description` strings, or the path of a `.txt` file of such lines.

    Returns:
        Each class's description, or an empty string, by name and in the given order.
    """
    lines = [values] if isinstance(values, str) else list(map(str, values))
    if len(lines) == 1 and lines[0].lower().endswith(".txt"):
        try:
            lines = Path(lines[0]).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise UserError(f"Cannot read --classes={lines[0]} as UTF-8 text: {error}") from error
    descriptions: dict[str, str] = {}
    for line in filter(None, map(normalize_class_name, lines)):
        # A colon without a space belongs to the name, as in `16:9`.
        name, *description = (part.strip() for part in re.split(r":(?:\s|$)", line, maxsplit=1))
        if not name or name in MARKERS or name in descriptions:
            raise UserError(f"--classes has an empty, reserved or repeated name in {line!r}.")
        descriptions[name] = "".join(description)
    if values and len(descriptions) < 2:
        raise UserError(f"--classes must name at least two classes, got {list(descriptions)}.")
    return descriptions


def _remove_separators(key: str) -> str:
    return _SEPARATOR_PATTERN.sub("", key)


def _is_likely_typo(key: str, other_key: str) -> bool:
    if _ENUMERATOR_PATTERN.sub("#", key) == _ENUMERATOR_PATTERN.sub("#", other_key):
        return False
    length = max(len(key), len(other_key))
    max_distance = min(_MAX_EDIT_DISTANCE, length // 2)
    return length >= _MIN_TYPO_LENGTH and OSA.distance(key, other_key) <= max_distance


class ClassIndex:
    """The classes that are known so far, against which further names are resolved.

    Args:
        classes: Their canonical spellings.
        is_complete: Whether they come from `--classes`, so that any other name is an error.
        numbered_classes: The classes that the labels 0, 1, ... stand for, if any.
    """

    def __init__(
        self,
        classes: Iterable[ClassName] = (),
        is_complete: bool = False,
        numbered_classes: Iterable[str] = (),
    ) -> None:
        self.is_complete = is_complete
        self._by_number = {str(number): name for number, name in enumerate(numbered_classes)}
        self._by_name: dict[str, ClassName] = {}
        self._by_key: dict[str, list[ClassName]] = {}
        self.add_classes(classes)

    @property
    def classes(self) -> list[ClassName]:
        """The canonical spellings, in the order in which they were added."""
        return list(self._by_name.values())

    def add_classes(self, classes: Iterable[ClassName]) -> None:
        """Adds classes without checking them."""
        for name in classes:
            if (text := normalize_class_name(name)) not in self._by_name:
                self._by_name[text] = name
                self._by_key.setdefault(get_class_key(name), []).append(name)

    def find_class(self, name: ClassName) -> ClassName | None:
        """Returns the known class that `name` is a spelling of, or None."""
        matches = self._by_key.get(get_class_key(name), [])
        return matches[0] if len(matches) == 1 else self._by_name.get(normalize_class_name(name))

    def find_similar_class(self, name: ClassName) -> ClassName | None:
        """Returns a known class of which `name` is probably a misspelling, or None."""
        key = get_class_key(name)
        candidates = process.extract(
            key, list(self._by_key), scorer=OSA.distance, score_cutoff=_MAX_EDIT_DISTANCE
        )
        matches = (other for other, _, _ in candidates if _is_likely_typo(key, other))
        return next((self._by_key[other][0] for other in matches), None)

    def check_new_class(self, name: ClassName, location: str, predicted: str | None = None) -> None:
        """Raises a `UserError` unless the unknown `name` is plausible as a new class.

        Args:
            name: A name for which `find_class` returns None.
            location: Where it was read, for the message.
            predicted: In a review table, the prediction that `name` answers.
        """
        if predicted and get_class_key(name) in _CONFIRMATION_KEYS:
            raise UserError(
                f"{location}: {name!r} is not a class. Type the class itself under correct_label, "
                f"such as {predicted!r}. {CLASSES_HINT}"
            )
        similar = self.find_similar_class(name)
        hint = "" if similar is None else f" Did you mean {similar!r}?"
        if self.is_complete:
            raise UserError(
                f"{location}: {name!r} is not among --classes "
                f"({format_truncated_list(self.classes)}).{hint}"
            )
        if hint:
            raise UserError(f"{location}: {name!r} is not a known class.{hint} {CLASSES_HINT}")
        if is_ambiguous_name(name):
            raise UserError(
                f"{location}: {name!r} may be a class or mean that there is no label. List all "
                "classes with --classes, with or without it."
            )

    def resolve_label(self, name: ClassName) -> ClassName | None:
        """Returns the known class or marker that `name` spells, None for no label, or else `name`."""
        if (key := get_class_key(name)) in MARKERS:
            return key
        if (known := self.find_class(name)) is not None:
            return name if str(known) == str(name) else known  # A table's "3" is an array's 3.
        if is_missing_value(name) or (self.is_complete and is_ambiguous_name(name)):
            return None
        return name

    def register_labels(
        self,
        locations: Mapping[ClassName, str],
        predictions: Mapping[ClassName, str] | None = None,
    ) -> dict[ClassName, ClassName | None]:
        """Resolves the distinct labels of one source, and adds those that are new classes.

        Args:
            locations: For each label as it was written, where it was first read.
            predictions: For the labels of a review table, a prediction that each answers.

        Returns:
            For each label, its canonical spelling, a marker, or None if it means no label.
        """
        resolved = {name: self.resolve_label(name) for name in locations}
        new_names = [
            name
            for name, label in resolved.items()
            if label is not None and label not in MARKERS and self.find_class(name) is None
        ]
        if by_number := self.map_class_numbers(new_names):
            return resolved | by_number
        spellings = collections.defaultdict(list)
        for name in new_names:
            self.check_new_class(name, locations[name], (predictions or {}).get(name))
            key = get_class_key(name)
            spellings[key if re.search(r"\d\W+\d", key) else _remove_separators(key)].append(name)
        for names in spellings.values():
            canonical = _choose_spelling(names, locations)
            self.add_classes([canonical])
            resolved |= dict.fromkeys(names, canonical)
        return resolved

    def map_class_numbers(self, names: Collection[ClassName]) -> dict[ClassName, ClassName]:
        """Returns the class of each label if all are positions in `--classes`, and else nothing."""
        keys = set(map(get_class_key, names))
        # Without a 0, the labels may count from 1.
        if "0" not in keys or keys - self._by_number.keys() or any(map(str.isdigit, self._by_key)):
            return {}
        return {name: self._by_number[get_class_key(name)] for name in names}


def _choose_spelling(names: list[ClassName], locations: Mapping[ClassName, str]) -> ClassName:
    """Returns one spelling for `names`, or raises a `UserError` if they may be distinct classes."""
    first = names[0]
    if _INTEGER_PATTERN.fullmatch(get_class_key(first)):
        padded = [name for name in names if re.fullmatch(r"0\d+", str(name))]
        return padded[0] if padded else first if isinstance(first, int) else get_class_key(first)
    normalized = normalize_class_name(first)
    for name in names:
        if normalize_class_name(name).split() != normalized.split():
            cause = (
                "case or width" if get_class_key(name) == get_class_key(first) else "punctuation"
            )
            raise UserError(
                f"{first!r} ({locations[first]}) and {name!r} ({locations[name]}) differ only in "
                f"{cause}. Use one spelling. If they are two classes, list all with --classes."
            )
    # Decomposed accents are kept where no other spelling exists, as stored runs hash the names.
    return first if names == [unicodedata.normalize("NFD", normalized)] else normalized


def check_rare_labels(counts: Mapping[ClassName, int], locations: Mapping[ClassName, str]) -> None:
    """Raises a `UserError` if a label that was typed once is one edit from a frequent one.

    Args:
        counts: How often each new class occurs in the tables.
        locations: Where each was first read.
    """
    frequent = ClassIndex(n for n, count in counts.items() if count >= _MIN_ESTABLISHED_LABEL_COUNT)
    for name in (name for name, count in counts.items() if count == 1):
        similar, key = frequent.find_similar_class(name), get_class_key(name)
        if (
            similar is not None
            and len(key) > _MIN_TYPO_LENGTH
            and OSA.distance(key, get_class_key(similar)) == 1
        ):
            frequent.check_new_class(name, locations[name])
