"""A file for each sampler. Each only builds an Update; moments and runs are written once, for all."""

from symgrad._base.errors import InputError, unknown
from symgrad._sgmcmc.kernels.samplers.baoab import BAOAB
from symgrad._sgmcmc.kernels.samplers.custom import read_update
from symgrad._sgmcmc.kernels.samplers.leimkuhler_matthews import LEIMKUHLER_MATTHEWS
from symgrad._sgmcmc.kernels.samplers.sghmc import SGHMC
from symgrad._sgmcmc.kernels.samplers.sgld import SGLD
from symgrad._sgmcmc.kernels.samplers.sgld_cv import SGLD_CV
from symgrad._sgmcmc.kernels.update import Update

SAMPLERS = {update.name: update for update in (SGLD, SGLD_CV, SGHMC, LEIMKUHLER_MATTHEWS, BAOAB)}


def choose(sampler: str | None, update: str | None, free_symbols: bool = False) -> Update:
    """A built-in sampler by name, or the user's own update; SGLD if neither is given."""
    if update is not None and sampler is not None:
        raise InputError(f"Both the sampler {sampler!r} and an update were given. Give one of them.")
    if update is not None:
        return read_update(update, free_symbols)
    if sampler is None:
        return SGLD
    if not isinstance(sampler, str) or sampler not in SAMPLERS:
        raise unknown("sampler", sampler, SAMPLERS)
    return SAMPLERS[sampler]
