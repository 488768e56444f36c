"""The seed of a sample."""

import secrets

from hpcembed.runtime.context import ExecutionContext
from hpcembed.sampling.options import MAX_SEED


def resolve_seed(seed: int | None, context: ExecutionContext) -> int:
    """Collective. Return `seed` or, if it is None, a new seed that is equal on all ranks."""
    if seed is None:
        seed = context.communicator.bcast_from_root(lambda: secrets.randbelow(MAX_SEED))
        context.log_info(f"seed: {seed}")
    return seed
