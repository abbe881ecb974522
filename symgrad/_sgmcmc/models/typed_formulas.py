"""Reads the two log-densities of a user's own model, and matches their names to parameters and columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeAlias

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._data.columns import Column, check_size, split_columns
from symgrad._data.frames import FrameDataset, fields_of
from symgrad._sgmcmc.models.energies import Energies
from symgrad._symbolic.parser import CONSTANTS, symbol
from symgrad._symbolic.reading import name_of, read_typed

MOST_PARAMETERS = 30  # the Hessian is derived entry by entry

Formula: TypeAlias = str | sp.Expr


class TypedFormulas:
    """The two log-densities as expressions, checked against the parameters."""

    def __init__(
        self, log_prior: Formula | None, log_likelihood: Formula | None, parameters: object, has_data: bool
    ) -> None:
        if log_prior is None and log_likelihood is None:
            raise InputError("A model needs a log-prior or a log-likelihood, such as '-theta**4/4'. Give one or both.")
        if has_data != (log_likelihood is not None):
            raise InputError(
                "Data was given, but no log-likelihood reads it. Give one, or leave the data out."
                if has_data
                else "A log-likelihood is summed over the rows of data, and none was given. Give data, or write the "
                "whole log-density as the log-prior."
            )
        self.names, self._typed = _parameter_names(parameters), log_likelihood
        self.parameters = tuple(map(symbol, self.names))
        spelled_out = {symbol("θ"): symbol("theta")} if "theta" in self.names and "θ" not in self.names else {}
        prior, row = (self._read(formula, spelled_out) for formula in (log_prior, log_likelihood))
        self.prior, self.row, self._parts = prior[0], row[0], (*prior[1:], *row[1:])
        self.column_names = sorted(map(str, row.free_symbols - set(self.parameters)))
        if strangers := sorted(map(str, prior.free_symbols - set(self.parameters))):
            raise InputError(
                f"The log-prior holds {strangers[0]!r}, which is not a parameter. The parameters are "
                f"{', '.join(self.names)}. List it among them, or put a number in its place."
            )
        if (self.prior + self.row).has(sp.oo, -sp.oo, sp.nan):
            raise InputError("A log-density holds an infinite number. A sampler needs it finite, with a gradient.")
        self._unused = [
            name for name, own in zip(self.names, self.parameters, strict=True) if not (prior.has(own) or row.has(own))
        ]
        if has_data and not self.column_names:
            raise InputError(
                "The log-likelihood names no column of the data. Write it for one row, as in -(y - theta)**2/2."
            )
        if not has_data:
            self._require_used()

    def energies(self, columns: dict[sp.Symbol, Column]) -> Energies:
        return Energies(self.parameters, -self.prior, -self.row, columns, self._parts)

    def require_columns(self, found: Iterable[str], header: Sequence[str]) -> None:
        """Refuses a name that is neither a parameter nor among the columns `found`, and a name that could be both."""
        for name in sorted(set(self.column_names) - set(found)):
            close = get_close_matches(name, [*self.names, *header], n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(
                f"The log-likelihood holds {name!r}, which is neither a parameter ({', '.join(self.names)}) nor a "
                f"column ({', '.join(header)}).{hint}"
            )
        words = set(re.findall(r"(?<![\w.])[^\W\d]\w*", self._typed)) if isinstance(self._typed, str) else set()
        for name in header:
            if name in self.names or (name in CONSTANTS and name in words):
                meaning = "a parameter" if name in self.names else "a constant"
                raise InputError(f"{name!r} is both a column and {meaning}. Rename the column.")
        self._require_used()

    def dataset_in(self, data: Any) -> FrameDataset:
        """Only the columns that the likelihood names are taken, so the others may hold anything."""
        if not (isinstance(data, Mapping) or hasattr(data, "columns")):
            data = dict(split_columns(data, "The data", self.column_names[0] if len(self.column_names) == 1 else "x"))
        keys = {symbol(str(key).strip()).name: key for key in getattr(data, "columns", data)}
        self.require_columns(keys, list(keys))
        given = fields_of({name: data[keys[name]] for name in self.column_names}, "The data", "x")
        lengths = {field.name: len(field.cells) for field in given}
        if len(set(lengths.values())) > 1:
            sizes = ", ".join(f"{name!r} has {length:,}" for name, length in lengths.items())
            raise InputError(f"The columns must have the same number of rows, but {sizes}.")
        if not (rows := min(lengths.values())):
            raise InputError("The data has no rows. Give at least one.")
        check_size(rows, len(lengths))
        return FrameDataset(given, data)

    def _read(self, formula: Formula | None, spelled_out: dict[sp.Symbol, sp.Symbol]) -> sp.Tuple:
        """The log-density, and then those of its parts as typed that may limit the parameters."""
        typed = read_typed(0 if formula is None else formula)
        expr, *parts = (each.xreplace(spelled_out) for each in (typed.expr, *typed.parts))
        return sp.Tuple(expr, *(part for part in parts if part.has(*self.parameters)))

    def _require_used(self) -> None:
        if self._unused:
            raise InputError(
                f"The posterior cannot be normalised, because neither log-density holds the parameter "
                f"{self._unused[0]!r}. Leave it out, or give it a prior."
            )


def _parameter_names(given: object) -> tuple[str, ...]:
    listed = (
        given.replace(",", " ").split() if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    )
    names = tuple(symbol(name_of(name)).name for name in listed)
    if not 0 < len(names) <= MOST_PARAMETERS:
        raise InputError(f"A model needs from 1 to {MOST_PARAMETERS} parameters; got {len(names)}.")
    for k, name in enumerate(names):
        if not name.isidentifier() or name in CONSTANTS:
            why = "stands for a constant" if name in CONSTANTS else "is not a name"
            raise InputError(f"{name!r} {why}, so it cannot be a parameter. Use names such as theta or t1.")
        if name in names[:k]:
            raise InputError(f"The parameter {name!r} is listed twice. List each once.")
    return names
