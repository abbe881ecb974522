"""What every public model gives a chain: a target, and the solvers that suit it."""

from abc import ABC, abstractmethod

from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.solver import Solver
from symgrad._sgmcmc.models.target import Target
from symgrad._sgmcmc.pickling import Pickled
from symgrad._sgmcmc.results import Moments


class BaseModel(Pickled, ABC):
    """A prior, a likelihood and data."""

    _target: Target

    @property
    def rows(self) -> int:
        return self._target.rows

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._target.names

    @abstractmethod
    def posterior(self, *, digits: int = 15, temperature: object = 1) -> Moments:
        """The mean and covariance of the density proportional to (prior × likelihood)**(1/temperature)."""

    @abstractmethod
    def _solvers(self, kernel: Kernel) -> list[Solver]:
        """The solvers to ask about a kernel on this model, in order."""


def target_of(model: BaseModel) -> Target:
    return model._target


def solvers_for(model: BaseModel, kernel: Kernel) -> list[Solver]:
    return model._solvers(kernel)
