"""Expands configs × varied keys × seeds into runs."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue, PathLike
from ssl_cotrain.comparison.value_names import format_distinct_values
from ssl_cotrain.configuration.loader import get_config, override_config
from ssl_cotrain.configuration.schema import validate_value
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import limits

Configs = Mapping[str, ConfigDict | PathLike] | Sequence[str]
# For each dotted key, its values, or its values by the names that the tables should show.
VariedValues = Mapping[str, Sequence[ConfigValue] | Mapping[str, ConfigValue]]


@dataclasses.dataclass(frozen=True)
class Variant:
    """One value of a varied key, with its name in the tables."""

    key: str
    name: str
    value: ConfigValue = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Cell:
    """A config with one value for each varied key. Its runs differ only in their seed."""

    config_name: str
    variants: tuple[Variant, ...] = ()

    @property
    def overrides(self) -> dict[str, ConfigValue]:
        """The varied values by dotted key."""
        return {variant.key: variant.value for variant in self.variants}

    def __str__(self) -> str:
        settings = (f"{variant.key.split('.')[-1]}={variant.name}" for variant in self.variants)
        return " ".join([self.config_name, *settings])


@dataclasses.dataclass(frozen=True)
class Run:
    """A cell, and its config with the varied values and one seed applied."""

    cell: Cell
    config: ConfigDict

    @property
    def seed(self) -> int:
        return self.config.seed

    def __str__(self) -> str:
        return f"{self.cell}, seed {self.seed}"


def _check_distinct(description: str, names: Sequence[Hashable]) -> None:
    if not names:
        raise UserError(f"There are no {description}.")
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise UserError(
            f"{name} occurs twice among the {description}. Each needs a unique name; in Python, a dictionary's keys give the names."
        )


def _load_configs(configs: Configs) -> dict[str, ConfigDict]:
    if isinstance(configs, str | ConfigDict):
        raise UserError("configs must be a list of names, or a dictionary from names to configs.")
    _check_distinct("configs", list(configs))
    sources = configs if isinstance(configs, Mapping) else {name: name for name in configs}
    return {
        name: override_config(source) if isinstance(source, ConfigDict) else get_config(source)
        for name, source in sources.items()
    }


def _make_variants(
    key: str, values: Sequence[ConfigValue] | Mapping[str, ConfigValue]
) -> list[Variant]:
    if key == "seed":
        raise UserError("seed cannot be a varied key. Use --seeds, or seeds= in Python.")
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UserError(f"vary[{key!r}] must be a list or a dictionary of values, got {values!r}.")
    if isinstance(values, Mapping):
        names = list(map(str, values))
        values = [validate_value(key, value) for value in values.values()]
    else:
        values = [validate_value(key, value) for value in values]
        names = format_distinct_values(values)
    _check_distinct(f"values of {key}", names)
    return [Variant(key, name, value) for name, value in zip(names, values, strict=True)]


def expand_grid(configs: Configs, vary: VariedValues, seeds: int | Iterable[int]) -> list[Run]:
    """Lists the runs of a comparison.

    Args:
        configs: Configs by name, or the names or paths of configs.
        vary: The values of each dotted key.
        seeds: The seeds, or their count, starting from the first config's seed.

    Returns:
        The runs, ordered by seed first, so that an unfinished comparison is still paired.
    """
    base_configs = _load_configs(configs)
    axes = [_make_variants(key, values) for key, values in vary.items()]
    first_seed = next(iter(base_configs.values())).seed
    seeds = range(first_seed, first_seed + seeds) if isinstance(seeds, int) else list(seeds)
    run_count = len(base_configs) * len(seeds) * math.prod(map(len, axes))
    limits.check_limit("The number of runs", run_count, limits.GRID_RUNS)
    _check_distinct("seeds", seeds)
    cells = [Cell(name, variants) for name in base_configs for variants in itertools.product(*axes)]
    return [
        Run(cell, override_config(base_configs[cell.config_name], cell.overrides | {"seed": seed}))
        for seed in seeds
        for cell in cells
    ]
