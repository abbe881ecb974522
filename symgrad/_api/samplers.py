"""What `symgrad` exports for samplers."""

from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.posteriors.model import Model
from symgrad._sgmcmc.regression import Regression
from symgrad._sgmcmc.reports.formulas import chain_formulas
from symgrad._sgmcmc.reports.report import ChainReport
from symgrad._sgmcmc.tuning.advice import Advice
from symgrad._sgmcmc.tuning.advise import advise

__all__ = ["Advice", "Chain", "ChainReport", "Model", "Regression", "advise", "chain_formulas"]
