"""What `symgrad` exports for samplers."""

from symgrad._sgmcmc.advice.advice import Advice
from symgrad._sgmcmc.advice.tuning import advise
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.models.model import Model
from symgrad._sgmcmc.models.regression import Regression
from symgrad._sgmcmc.reports.bias_orders import bias_orders
from symgrad._sgmcmc.reports.formulas import chain_formulas
from symgrad._sgmcmc.reports.report import ChainReport

__all__ = ["Advice", "Chain", "ChainReport", "Model", "Regression", "advise", "bias_orders", "chain_formulas"]
