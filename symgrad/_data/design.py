"""A regression's design matrix. Categories become indicators, in the treatment coding of R and statsmodels."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from typing import Any

import numpy as np

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._data.columns import Column, check_size
from symgrad._data.dataset import Dataset, FileDataset, level_name
from symgrad._data.frames import FrameDataset, fields_of, is_frame, require_target_apart
from symgrad._data.table import Table


@dataclass(frozen=True)
class Design:
    """Exact columns of one length. An intercept is the first feature, and `notes` say how the data was read."""

    features: tuple[Column, ...]
    target: Column
    offset: Column | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Coding:
    """How columns become numbers. `is_binary` lets the target hold two labels, of which `positive` is 1."""

    intercept: bool
    categorical: object
    missing: str
    is_binary: bool
    positive: object


def design_of_file(path: str | PathLike[str], target: str, features: object, offset: object, coding: Coding) -> Design:
    """Without `features`, they are all the named columns that have no other part."""
    if not isinstance(offset, str | int | None):
        raise InputError(f"The offset of a file is the name of its column; got a {type(offset).__name__}.")
    table = Table.open(path, target)
    others = [table.position(str(name)) for name in (target, offset) if name is not None]
    if len(set(others)) < len(others):
        raise InputError(f"Column {target!r} is both the target and the offset. Choose another offset.")
    if features is None:
        chosen = [j for j in table.data_positions() if j not in others]
    else:
        chosen = [table.position(name) for name in _names(features)]
    if others[0] in chosen:
        raise InputError(f"Column {target!r} is both the target and a feature. Take it out of the features.")
    if twice := [name for name, count in Counter(table.header[j] for j in chosen).items() if count > 1]:
        raise InputError(f"{table.source}: the features hold {twice[0]!r} twice. Rename one, or leave one out.")
    check_coefficients(len(chosen) + coding.intercept)
    categorical = [table.header[table.position(name)] for name in _names(coding.categorical)]
    return _design(FileDataset(table, chosen + others), len(chosen), categorical, coding, features is None)


def design_of_arrays(features: Any, target: Any, offset: Any, coding: Coding) -> Design:
    """The offset is a column, or the name of one of the features, which then is a feature no more."""
    inputs = [] if features is None else fields_of(features, "The features", "a")
    others = []
    if isinstance(offset, str):
        if offset not in (names := [field.name for field in inputs]):
            raise unknown("column", offset, names)
        others.append(inputs.pop(names.index(offset)))
    elif offset is not None:
        others = fields_of(offset, "The offset", "offset")
    outputs = fields_of(target, "The target", "y")
    if len(outputs) != 1 or len(others) != (offset is not None):
        role, count = ("target", len(outputs)) if len(outputs) != 1 else ("offset", len(others))
        raise InputError(f"The {role} must be one column; got {count}.")
    check_coefficients(len(inputs) + coding.intercept)
    rows = len(outputs[0].cells)
    for field in inputs + others:
        if len(field.cells) != rows:
            raise InputError(
                f"Column {field.name!r} has {len(field.cells)} rows and the target {rows}. They must match."
            )
    if not rows:
        raise InputError("The data has no rows. Give at least one.")
    check_size(rows, len(inputs) + 1)
    if is_frame(features) or isinstance(features, Mapping):
        is_named = is_frame(target) or isinstance(target, Mapping) or getattr(target, "name", "") == outputs[0].name
        require_target_apart(inputs, outputs[0], is_named=is_named, in_frame=is_frame(features))
    data = FrameDataset(inputs + outputs + others, features)
    return _design(data, len(inputs), _names(coding.categorical), coding, is_frame(features))


def check_coefficients(count: int) -> None:
    if not count:
        raise InputError("There is no coefficient to fit. Give a feature column, or ask for an intercept.")
    if count > limits.COEFFICIENTS:
        raise InputError(
            f"There are {count} coefficients, past the limit of {limits.COEFFICIENTS}. Use fewer features."
        )


def _names(given: object) -> list[str]:
    if given is None:
        return []
    return list(map(str, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))


def _design(data: Dataset, target: int, categorical: Sequence[str], coding: Coding, may_hold_index: bool) -> Design:
    """The fields are the features, then at `target` the target, then any offset."""
    names = [field.name for field in data.fields[:target]]
    if strangers := [name for name in categorical if name not in names]:
        raise InputError(f"{strangers[0]!r} is called categorical, but is not a feature ({', '.join(names[:30])}).")
    data.drop_totals()
    stated = {j for j, name in enumerate(names) if name in categorical or data.fields[j].declared is not None}
    features = _without_index(data, target, stated, coding.intercept) if may_hold_index else list(range(target))
    with_levels = stated | _text_features(data, features, stated)
    others = range(target, len(data.fields))
    data.drop_missing(coding.missing, [*features, *others], with_levels)
    wordy = {j for j in with_levels if data.fields[j].declared or data.fields[j].has_words}
    numeric = [j for j in (*features, *others) if j not in wordy and not (j == target and coding.is_binary)]
    read = dict(zip(numeric, data.numbers(numeric), strict=True))
    columns = [Column("intercept", np.ones(len(data.rows), dtype=np.int8))] if coding.intercept else []
    for j in features:
        if j in with_levels:
            has_baseline = coding.intercept or j != min(with_levels)
            columns += _indicators(data, j, read.get(j), has_baseline, len(columns))
        else:
            columns.append(read[j])
    check_coefficients(len(columns))
    positive = data.later_level(target) if coding.positive is None else coding.positive
    response = data.binary(target, positive) if coding.is_binary else read[target]
    return Design(tuple(columns), response, read.get(target + 1), tuple(data.notes))


def _without_index(data: Dataset, count: int, stated: set[int], has_intercept: bool) -> list[int]:
    """Those of the first `count` fields that do not merely number the rows."""
    verdicts = ["no" if j in stated else data.fields[j].numbers_rows() for j in range(count)]
    is_all_index = set(verdicts) == {"yes"} and not has_intercept
    if is_all_index or ("perhaps" in verdicts and "no" in verdicts):
        rest = [data.fields[j].name for j in range(count) if verdicts[j] == "no"]
        cause = "the column may be a feature, or may only number the rows or their groups"
        doubtful = 0 if is_all_index else verdicts.index("perhaps")
        raise data.error(0, doubtful, f"{cause}. To say which, {data.how_to_choose(rest)}")
    for j in range(count):
        if verdicts[j] == "yes":
            data.notes.append(f"Column {data.fields[j].name!r} only numbers or names the rows, so it is left out.")
    return [j for j in range(count) if verdicts[j] != "yes"]


def _text_features(data: Dataset, features: Sequence[int], stated: set[int]) -> set[int]:
    """The features whose text is levels. Any other text is refused, all columns at once."""
    reasons = {j: data.fields[j].why_no_levels() for j in features if j not in stated and data.fields[j].is_text}
    if unfit := [j for j, reason in reasons.items() if reason]:
        first, *more = unfit
        cause = f"the column is not numeric; it holds {reasons[first]}, such as {data.fields[first].cells[0][:40]!r}"
        if more:
            cause += f". Nor is {' or '.join(repr(data.fields[j].name) for j in more[:8])} numeric"
        choose = data.how_to_choose([data.fields[j].name for j in features if j not in unfit])
        levels = "If it does hold levels, name it in --categorical, or categorical= in Python"
        raise data.error(0, first, f"{cause}. {levels}. To leave {'them' if more else 'it'} out, {choose}")
    for j in reasons:
        _require_one_spelling(data, j)
    return set(reasons)


def _require_one_spelling(data: Dataset, field: int) -> None:
    """North and north are most likely one level, but the genotypes AA and Aa are two."""
    cells = data.fields[field].cells
    first: dict[str, str] = {}
    for cell in dict.fromkeys(cells[~data.fields[field].gaps(as_levels=True)]):
        key = " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).rstrip(".")
        if (other := first.setdefault(key, level_name(cell))) != level_name(cell):
            cause = f"{cell!r} may be another spelling of {other!r}. Spell them alike"
            remedy = "if they are two levels, name the column in --categorical, or categorical= in Python"
            raise data.error(cells.tolist().index(cell), field, f"{cause}, or {remedy}")


def _indicators(data: Dataset, field: int, numbers: Column | None, has_baseline: bool, before: int) -> list[Column]:
    """One for each level that occurs, but for a baseline. `before` counts the columns that the design has already."""
    own = data.fields[field]
    if numbers is None:
        cells = list(map(level_name, own.cells))
        present = set(cells)
        levels = [level for level in dict.fromkeys(own.declared or sorted(present)) if level in present]
        places = {level: k for k, level in enumerate(levels)}
        codes = np.array([places[cell] for cell in cells])
    else:
        tops, codes = np.unique(numbers.numerators, return_inverse=True)
        values = (Fraction(top, numbers.denominator) for top in tops)
        levels = [str(value if value.denominator == 1 else float(value)) for value in values]
    kept = range(has_baseline, len(levels))
    check_coefficients(max(before + len(kept), 1))
    check_size(len(codes), before + len(kept) + 1)
    coding = f"is coded as indicators of its {len(levels):,} levels" if len(levels) > 1 else "has only one level"
    note = f"Column {own.name!r} {coding}"
    data.notes.append(f"{note}, with {levels[0]!r} as the baseline." if has_baseline else f"{note}.")
    if empty := [repr(level) for level in own.declared or () if level not in levels]:
        data.notes.append(f"No row of {own.name!r} has the level {' or '.join(empty[:8])}, so it has no indicator.")
    return [Column(f"{own.name}[{levels[k]}]", (codes == k).astype(np.int8)) for k in kept]
