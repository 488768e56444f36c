"""The objective classes by name. Importing this module does not import NumPy."""

from hpcembed.trees.objectives import classification, huber, ranking, regression, tweedie
from hpcembed.trees.objectives.base import Objective

# Every subclass of `Objective` in these modules that sets `name`, in order of definition.
OBJECTIVE_CLASSES: dict[str, type[Objective]] = {
    member.name: member
    for module in (regression, huber, tweedie, classification, ranking)
    for member in vars(module).values()
    if isinstance(member, type) and issubclass(member, Objective) and "name" in vars(member)
}
