"""Tables whose categorical columns have known effects."""

import numpy as np
import pandas


def make_category_table(objective, row_count=3000, seed=0):
    """Return a data frame and a target. The effects of the categories do not depend on `seed`.

    `user` has 200 categories of skewed frequencies and missing values, `shop` has 30, and `size`
    has 3. Each has an effect, as do the numeric column `x` and the pair of `shop` and `size`.
    """
    effects = np.random.default_rng(99).normal(size=(3, 201))
    rng = np.random.default_rng(seed)
    users = (201 * rng.random(row_count) ** 2).astype(int)
    shops, sizes = rng.permutation(row_count) % 30, rng.integers(3, size=row_count)
    x = rng.normal(size=row_count)
    scores = effects[0, users] + effects[1, shops] + effects[2, 3 * shops + sizes] / 2 + x
    scores += sizes / 2 + rng.normal(size=row_count) / 2
    frame = pandas.DataFrame(
        {
            "user": np.where(users == 3, None, np.char.add("u", users.astype(str))),
            "x": x,
            "shop": np.char.add("s", shops.astype(str)),
            "size": np.array(["small", "medium", "large"])[sizes],
        }
    )
    if objective in ("binary", "multiclass", "ranking"):
        return frame, np.digitize(scores, [0.5] if objective == "binary" else [-0.5, 1.5])
    if objective in ("poisson", "tweedie"):
        return frame, rng.poisson(np.exp(scores / 2))
    return frame, np.exp(scores / 2) if objective == "gamma" else scores


def convert_to_categoricals(frame, training_frame):
    """Return `frame` as XGBoost takes it: a category that is not in `training_frame` is missing."""
    columns = {}
    for name in training_frame.select_dtypes(exclude="number"):
        labels = training_frame[name].dropna().unique()
        columns[name] = pandas.Categorical(frame[name].where(frame[name].isin(labels)), labels)
    return frame.assign(**columns)
