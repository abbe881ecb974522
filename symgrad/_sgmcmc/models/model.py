"""The public model with the user's own prior and likelihood."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import sympy as sp

from symgrad._balls import precision
from symgrad._data.columns import Column
from symgrad._data.dataset import Dataset, FileDataset
from symgrad._data.table import Table
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.models.likelihood import SymbolicLikelihood
from symgrad._sgmcmc.models.quadrature import posterior_moments
from symgrad._sgmcmc.models.typed_formulas import Formula, TypedFormulas
from symgrad._sgmcmc.results import Moments, counted
from symgrad._sgmcmc.settings import positive
from symgrad._symbolic.parser import symbol


class Model(BaseModel):
    """Your own posterior, proportional to exp(log_prior + Σ log_likelihood), where the sum is over the data's rows.

    SymPy derives its gradients and Hessians. A posterior that has no mode, or cannot be normalised, is refused.

    Args:
        log_prior: Text or SymPy, in the parameters. Constants may be left out. Without it the prior is flat.
        log_likelihood: That of one row, in the parameters and the columns' names. Without it there is no data.
        data: A mapping from names to columns, or a data frame. A column of two labels is coded as 0 and 1.
        parameters: Their names, as a list or as text such as "t1,t2".
        missing: "drop" leaves out the rows with a missing cell in use, which are refused by default.

    >>> import symgrad as sg
    >>> model = sg.Model(log_prior="-theta**2/2", log_likelihood="y*theta - exp(theta)", data={"y": [2, 0, 3]})
    >>> print(model.posterior(digits=20).mean[0])
    0.34906258505305753207
    """

    _public = "Model"
    sampling_target: SymbolicLikelihood

    def __init__(
        self,
        *,
        log_prior: Formula | None = None,
        log_likelihood: Formula | None = None,
        data: Any = None,
        parameters: str | Sequence[str | sp.Symbol] = "theta",
        missing: str = "refuse",
    ) -> None:
        with precision.exclusive("The search for the posterior's modes"):
            formulas = TypedFormulas(log_prior, log_likelihood, parameters, has_data=data is not None)
            columns, notes = _columns(data, formulas, missing)
            rows = len(next(iter(columns.values()), ()))
            self._given = {"log_prior": log_prior, "log_likelihood": log_likelihood, "parameters": formulas.names}
            self.sampling_target = SymbolicLikelihood(formulas.energies(columns), rows)
            self.sampling_target.data_notes = notes
            _ = self.sampling_target.modes

    @classmethod
    def from_csv(
        cls,
        path: str | PathLike[str],
        *,
        log_likelihood: Formula,
        log_prior: Formula | None = None,
        parameters: str | Sequence[str | sp.Symbol] = "theta",
        missing: str = "refuse",
    ) -> "Model":
        """Reads the columns that the likelihood names from a data file. The header is the row that names them.

        >>> import pathlib, tempfile, symgrad as sg
        >>> path = pathlib.Path(tempfile.mkdtemp()) / "data.csv"
        >>> _ = path.write_text("site,y\\nnorth,1.5\\nsouth,0.2\\n")
        >>> sg.Model.from_csv(path, log_likelihood="-(y - mu)**2/2", parameters="mu")
        <Model on 2 rows: mu>
        """
        with precision.exclusive("Reading the model"):
            formulas = TypedFormulas(log_prior, log_likelihood, parameters, has_data=True)
            table = Table.open(path, formulas.column_names)
            header = [name for name in table.header if name]
            formulas.require_columns([name for name in formulas.column_names if table.has(name)], header)
            data = FileDataset(table, [table.position(name) for name in formulas.column_names])
        return cls(
            log_prior=log_prior, log_likelihood=log_likelihood, data=data, parameters=parameters, missing=missing
        )

    def posterior(self, *, digits: int = 15, temperature: object = 1) -> Moments:
        """The mean and covariance of the density proportional to exp(−U/temperature), by quadrature.

        One parameter can have any number of digits, and two get about 12 at most. More parameters are refused.

        >>> import symgrad as sg
        >>> print(sg.Model(log_prior="-abs(theta)").posterior(digits=6, temperature=2).variance[0])
        8.00000
        """
        precision.bits_for(digits)
        with precision.exclusive("The posterior"):
            return posterior_moments(self.sampling_target, positive(temperature, "The temperature"), digits)

    def __repr__(self) -> str:
        data = f"on {counted(self.rows, 'row')}" if self.rows else "without data"
        return f"<Model {data}: {', '.join(self.names)}>"

    def _arguments(self) -> dict[str, Any]:
        return {
            **self._given,
            "data": {name.name: column for name, column in self.sampling_target.energies.columns.items()} or None,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), self.sampling_target.data_notes or None

    def __setstate__(self, notes: tuple[str, ...]) -> None:
        self.sampling_target.data_notes = notes


def _columns(data: Any, formulas: TypedFormulas, missing: str) -> tuple[dict[sp.Symbol, Column], tuple[str, ...]]:
    """The column behind each of the likelihood's names, and the notes on how they were read."""
    if data is None:
        return {}, ()
    if isinstance(data, dict) and data and all(isinstance(column, Column) for column in data.values()):  # from a pickle
        return {symbol(name): data[name] for name in formulas.column_names}, ()
    dataset = data if isinstance(data, Dataset) else formulas.dataset_in(data)
    dataset.drop_totals()
    dataset.drop_missing(missing, range(len(dataset.fields)))
    return {symbol(name): dataset.binary(j) for j, name in enumerate(formulas.column_names)}, tuple(dataset.notes)
