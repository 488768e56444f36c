"""The options that a run inherits from the model that `init` names."""

from dataclasses import replace
from typing import Any

from hpcembed.runtime.errors import InputError
from hpcembed.storage.checkpoints import Checkpointer
from hpcembed.storage.inheritance import inherit_options
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.objectives.selection import get_requested_objective
from hpcembed.trees.options import EffectiveOptions, GradientFunction, TreeOptions


def inherit_tree_options(
    keywords: TreeOptions, initial_model: BoostedModel, checkpointer: Checkpointer
) -> TreeOptions:
    """Collective. Return the validated options, with those not given taken from the model."""
    defaults = EffectiveOptions()._asdict()  # these apply anyway, so the log omits them
    params = {name: v for name, v in initial_model.params.items() if v != defaults.get(name)}
    options = inherit_options(keywords, params, checkpointer)
    function_name = initial_model.params.get("custom_objective")
    is_objective_given = callable(options.objective) or get_requested_objective(options)
    if function_name is None or is_objective_given:
        return options
    with checkpointer.context.communicator.allgather_errors():
        function = _find_custom_objective(keywords.init)
        if function is None:
            raise InputError(
                f"init was trained with the custom objective {function_name}, which a model does "
                "not store; pass that function as objective, or continue with "
                f"objective={initial_model.objective.name!r}"
            )
    return replace(options, objective=function)


def _find_custom_objective(init: Any) -> GradientFunction | None:
    """Return the objective function of the estimator `init`, which may itself have inherited it."""
    while isinstance(init, TreeOptions):
        if callable(init.objective):
            return init.objective
        init = None if init.init is init else init.init
    return None
