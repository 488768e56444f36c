"""The options that a run inherits from the result that `init` names."""

from dataclasses import replace
from typing import Any

from hpcembed.runtime.options import (
    Options,
    find_inherited_values,
    serialize_options,
    validate_options,
)
from hpcembed.storage.checkpoints import Checkpointer


def inherit_options[OptionsT: Options](
    keywords: OptionsT, initial_params: dict[str, Any], checkpointer: Checkpointer
) -> OptionsT:
    """Collective. Return the validated options, with those not given taken from `initial_params`.

    `keywords` are the options before validation. The inherited values are logged, and recorded in
    the run's metadata.
    """
    context, params = checkpointer.context, checkpointer.metadata.params
    checkpoint_params = context.communicator.bcast_from_root(
        lambda: checkpointer.loaded.params if checkpointer.loaded else {}
    )
    # A checkpoint with `init` but without `inherited` must resume with the options that it has.
    is_inheriting = "init" not in checkpoint_params or "inherited" in checkpoint_params
    with context.communicator.allgather_errors():
        values = find_inherited_values(
            keywords, initial_params if is_inheriting else checkpoint_params
        )
        options_without_init = validate_options(keywords)
        options = validate_options(replace(options_without_init, **values))
    stored_values = serialize_options(options)
    context.communicator.require_same(stored_values | {"threads": None})

    changes = {
        name: stored_values[name]
        for name, value in serialize_options(options_without_init).items()
        if value != stored_values[name]
    }
    params |= changes
    if is_inheriting:
        params["inherited"] = ",".join(changes)
        if changes:
            entries = (f"{name}={value}" for name, value in changes.items())
            context.log_info(f"inherited from init: {', '.join(entries)}")
    return options
