"""Decides which directories are splits, which are the pool, and which are classes."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ssl_cotrain.data.class_names import ClassIndex, is_ambiguous_name, is_missing_value
from ssl_cotrain.errors import UserError, format_truncated_list

TRAIN, VALIDATION, TEST, POOL = "train", "validation", "test", "pool"
HELD_OUT_SPLITS = (VALIDATION, TEST)

_SPLIT_NAMES = {
    TRAIN: "train|training|trainval|label{1,2}ed|annotated",
    VALIDATION: "val|valid|validation|validate|dev",
    TEST: "test|testing|holdout|heldout|eval|evaluation",
}
_FILLER = "(?:set|split|data|dataset|images?|imgs?|photos|pics|pictures|files|samples|dir|folder)"
_SPLIT_PATTERNS = {
    split: re.compile(
        rf"(?:{_FILLER}|\d|label{{1,2}}ed)*(?:{names})(?:{_FILLER}|\d|label{{1,2}}ed)*"
    )
    for split, names in _SPLIT_NAMES.items()
}
_POOL_PATTERN = re.compile(
    r".*(?:unlab|(?:no|not|non|without)label|unannotated).*"
    rf"|(?:{_FILLER}|\d)*(?:(?:un|not)(?:sorted|classified|categori[sz]ed|tagged|assigned)|unsup(?:ervised)?"
    rf"|(?:to|tobe|needs)(?:label|sort|classif|annotat)[a-z]*)(?:{_FILLER}|\d)*"
)
# Beside class directories, these may be a class or the pool.
_AMBIGUOUS_PATTERN = re.compile(
    rf"(?:pool|inbox|incoming|pending|unknown|pred|predict|inference|unseen|unreviewed){_FILLER}*"
    rf"|(?:new|raw|all|more|extra|remaining){_FILLER}+|images|imgs|data|dataset"
)

_Tree: TypeAlias = dict[str, "_Tree"]


class Placement(NamedTuple):
    """The split of a directory's images, and the name of their class directory, if any."""

    split: str
    class_name: str | None = None


def _remove_punctuation(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def parse_split_name(name: str) -> str | None:
    """Returns `TRAIN`, `VALIDATION`, `TEST` or `POOL` for a name such as `Training` or `val_set`."""
    compact = _remove_punctuation(name)
    if _POOL_PATTERN.fullmatch(compact):
        return POOL
    return next((s for s, pattern in _SPLIT_PATTERNS.items() if pattern.fullmatch(compact)), None)


def find_split_token(name: str) -> tuple[str | None, list[str]]:
    """Returns the split that one token of a name such as `seg_train` names, and the other tokens."""
    tokens = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    splits = {parse_split_name(token) for token in tokens} - {None}
    other_tokens = [token.casefold() for token in tokens if not parse_split_name(token)]
    return splits.pop() if len(splits) == 1 else None, other_tokens


def _find_roles(tree: _Tree) -> dict[str, str | None]:
    """Returns what each subdirectory's name says, given the names beside it."""
    roles = {name: parse_split_name(name) for name in tree}
    tokens = {name: find_split_token(name) for name in tree if not roles[name]}
    tokens = {name: pair for name, pair in tokens.items() if pair[0]}
    splits = {split for split, _ in tokens.values()} | set(roles.values())
    # `seg_train` and `seg_test` are splits, but `train_station` and `test_tube` are classes.
    is_parallel = len(tokens) > 1 and len({tuple(other) for _, other in tokens.values()}) == 1
    if TRAIN in splits and splits & set(HELD_OUT_SPLITS):
        roles |= {name: split for name, (split, _) in tokens.items() if is_parallel or tree[name]}
    if "invalid" in map(_remove_punctuation, tree):
        roles |= {name: None for name in tree if _remove_punctuation(name) == "valid"}
    return roles


@dataclasses.dataclass
class _Resolver:
    directory: Path
    classes: ClassIndex
    is_strict: bool
    placements: dict[str, Placement] = dataclasses.field(default_factory=dict)
    train_classes: ClassIndex = dataclasses.field(default_factory=ClassIndex)

    def is_known_class(self, name: str) -> bool:
        return any(i.find_class(name) is not None for i in (self.classes, self.train_classes))

    def assign_subtree(self, tree: _Tree, path: str, placement: Placement) -> None:
        self.placements[path] = placement
        for name, subtree in tree.items():
            self.assign_subtree(subtree, f"{path}{name}/", placement)

    def assign_class(self, tree: _Tree, path: str, split: str, class_name: str) -> None:
        """A class directory may itself hold splits, as in `cat/train` and `cat/test`."""
        self.assign_subtree(tree, path, Placement(split, class_name))
        if split != TRAIN:
            return
        self.train_classes.add_classes([class_name])
        for name, role in _find_roles(tree).items():
            if role:
                placement = Placement(TRAIN) if role == POOL else Placement(role, class_name)
                self.assign_subtree(tree[name], f"{path}{name}/", placement)

    def is_wrapper(self, name: str, tree: _Tree, path: str, split: str) -> bool:
        """Returns whether a directory that has no class beside it only holds the real layout."""
        if self.is_known_class(name) and not any(map(self.is_known_class, tree)):
            return False
        is_generic = re.fullmatch(f"{_FILLER}+", _remove_punctuation(name))
        if not tree:
            return split == TRAIN and bool(is_generic)
        return (
            bool(is_generic)
            or name == (self.directory.absolute() / path).name
            or any(_find_roles(tree).values())
            or any(map(self.is_known_class, tree))
        )

    def reject_ambiguous(self, path: str, meaning: str) -> None:
        if self.is_strict and not self.classes.is_complete:
            raise UserError(
                f"{self.directory / path} may be a class or {meaning}. List all classes with "
                "--classes, with or without it, or rename it."
            )

    def settle_role(self, name: str, role: str | None, tree: _Tree, path: str) -> str | None:
        """Returns the role of a directory that has classes beside it; None if it is one too."""
        if role in HELD_OUT_SPLITS:
            siblings = ClassIndex(tree)
            if all(siblings.find_class(child) is None for child in tree[name]):
                self.reject_ambiguous(path + name, f"the {role} split")
        elif role == TRAIN and not tree[name]:
            if name.casefold() == "train" and not self.classes.is_complete:
                return None  # The vehicle.
            self.reject_ambiguous(path + name, "the training split")
        return role

    def check_not_nested(self, tree: _Tree, path: str, class_names: list[str]) -> None:
        """A directory that repeats the classes beside it is a split with an unknown name."""
        siblings = ClassIndex(class_names)
        for name in class_names if self.is_strict else ():
            repeated = {siblings.find_class(child) for child in tree[name]} - {None, name}
            if repeated and not self.is_known_class(name):
                raise UserError(
                    f"{self.directory / path / name} holds the classes beside it "
                    f"({format_truncated_list(sorted(map(str, repeated)))}). Rename it to test/ or "
                    "validation/, merge it into them, or list it with --classes."
                )

    def assign_directory(self, tree: _Tree, path: str, split: str) -> None:
        self.placements[path] = Placement(split)
        roles = _find_roles(tree)
        for name in tree:
            if self.is_known_class(name) and not any(map(self.is_known_class, tree[name])):
                roles[name] = None
        plain_names = [name for name, role in roles.items() if role is None]
        if len(plain_names) == 1 and self.is_wrapper(
            name := plain_names[0], tree[name], path, split
        ):
            has_train = TRAIN in roles.values()
            if not (has_train and self.is_strict):
                roles[plain_names.pop()] = split
        for name in list(plain_names):
            is_suspect = is_missing_value(name) or is_ambiguous_name(name)
            is_suspect |= bool(_AMBIGUOUS_PATTERN.fullmatch(_remove_punctuation(name)))
            if is_suspect and split == TRAIN and not self.is_known_class(name):
                self.reject_ambiguous(path + name, "unlabelled images")
                roles[name] = POOL
                plain_names.remove(name)
        self.check_not_nested(tree, path, plain_names)
        if plain_names:
            roles = {name: self.settle_role(name, role, tree, path) for name, role in roles.items()}
            train_names = [name for name, role in roles.items() if role == TRAIN and tree[name]]
            if train_names and self.is_strict:
                raise UserError(
                    f"{self.directory / path} holds {train_names[0]}/, so it may hold only test/, "
                    f"validation/ and unlabelled/ beside it. Move or rename: "
                    f"{format_truncated_list(plain_names)}."
                )
        # Training directories come first, since their classes settle names in the others.
        for name in sorted(tree, key=lambda name: roles[name] in HELD_OUT_SPLITS):
            role, subpath = roles[name], f"{path}{name}/"
            if role is None:
                self.assign_class(tree[name], subpath, split, name)
            elif role == POOL:
                self.assign_subtree(tree[name], subpath, Placement(split))
            else:
                self.assign_directory(tree[name], subpath, role if split == TRAIN else split)


def resolve_layout(
    directory: Path, images: Iterable[str], classes: ClassIndex, *, is_strict: bool
) -> list[Placement]:
    """Assigns each image of a directory to a split, and to a class or to none.

    Args:
        directory: For messages.
        images: Paths relative to it, with forward slashes.
        classes: A directory with one of these names is a class, whatever else it might mean.
        is_strict: Whether an ambiguous layout is an error. It need not be where a table has the labels.

    Returns:
        One placement for each image.
    """
    parents = [image[: image.rfind("/") + 1] for image in images]
    tree: _Tree = {}
    for parent in dict.fromkeys(parents):
        node = tree
        for name in parent.split("/")[:-1]:
            node = node.setdefault(name, {})
    resolver = _Resolver(directory, classes, is_strict)
    resolver.assign_directory(tree, "", TRAIN)
    return [resolver.placements[parent] for parent in parents]
