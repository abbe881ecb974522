"""What every public model gives a chain: a target to run on."""

from abc import ABC, abstractmethod

from symgrad._sgmcmc.models.target import Target
from symgrad._sgmcmc.pickling import Pickled
from symgrad._sgmcmc.results import Moments


class BaseModel(Pickled, ABC):
    """A prior, a likelihood and data.

    Attributes:
        sampling_target: Its gradients and its expansion at the mode, which are all that a kernel sees of it.
    """

    sampling_target: Target

    @property
    def rows(self) -> int:
        return self.sampling_target.rows

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self.sampling_target.names

    @property
    def notes(self) -> tuple[str, ...]:
        """What every report says about the model, such as the rows and columns that were left out."""
        return self.sampling_target.notes

    @abstractmethod
    def posterior(self, *, digits: int = 15, temperature: object = 1) -> Moments:
        """The mean and covariance of the density proportional to (prior × likelihood)**(1/temperature)."""
