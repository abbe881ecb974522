"""The old home of `Regression`, until its importers have moved."""

from symgrad._sgmcmc.regression import Regression as Regression
