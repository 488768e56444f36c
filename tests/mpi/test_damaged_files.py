"""A damaged model or checkpoint raises on every rank, although only the root reads it."""

import numpy as np
import pytest
from support.edited_files import DELETE, edit_file, replace_element

from hpcembed import BoostedTreesRegressor, InputError


@pytest.mark.parametrize(
    ("option", "edits"),
    [
        ("init", {"nodes/feature": replace_element(0, -1)}),
        ("checkpoint", {"tree_starts": lambda starts: starts[:-1]}),
        ("checkpoint", {"checkpoint/position": [3, 2]}),
        ("checkpoint", {"checkpoint/loss_sums": DELETE}),
    ],
)
def test_damaged_file_raises_on_every_rank(comm, shared_directory, device, option, edits):
    path = shared_directory / "model.h5"
    features = np.arange(80.0).reshape(40, 2) + comm.rank

    def fit_model(**options):
        estimator = BoostedTreesRegressor(rounds=3, device=device, **options)
        estimator.fit(features, features[:, 0], comm=comm)

    fit_model(checkpoint=path, checkpoint_every=0)
    if comm.rank == 0:
        edit_file(path, edits)
    comm.barrier()
    with pytest.raises(InputError, match=r"model\.h5 is damaged"):
        fit_model(**{option: path})
