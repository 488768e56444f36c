"""The layout of each kind of file, as docs/files.md describes it.

`trees/model/validation.py` checks what a layout cannot express: the links between nodes.
"""

from collections.abc import Container

from hpcembed.storage.validation import TEXT, DatasetSpec, Layout, ParamSpec

CHECKPOINT_POSITION = "checkpoint/position"

_TEXT = (TEXT,)
_INT32, _INT64 = ("int32",), ("int64",)
_FLOAT32, _FLOAT64 = ("float32",), ("float64",)
_FLOATS = ("float32", "float64")  # `Vectors` keeps the type of the arrays that it is given
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (64, 32, 16, 8))
_LABELS = ("float64", "float32", "float16", "bool", *_INTEGERS, TEXT)
_MAX_INT32 = 2**31 - 1
_MAX_COUNT = 2**48  # so that sums of counts fit in int64
_MAX_DAYS = 2**40
_MAX_EXPONENT = 1100  # above that of any float64

_COMMON = Layout(
    {
        "history/loss": DatasetSpec(
            _FLOAT64, ("iterations",), allows_infinity=True, allows_nan=True
        ),
        "history/bytes_sent": DatasetSpec(_INT64, (None,), minimum=0),
        "history/metrics/*": DatasetSpec(
            _FLOAT64, ("iterations",), allows_infinity=True, allows_nan=True
        ),
        "history/seconds/*": DatasetSpec(_FLOAT64, (), minimum=0, maximum=_MAX_COUNT),
        "provenance/*": DatasetSpec(_TEXT, (None,), min_rank=0),
    },
    {
        "algorithm": ParamSpec(str),
        "objective": ParamSpec(str),
        "epochs": ParamSpec(int, minimum=1),
        "rounds": ParamSpec(int, minimum=1),
        "automatic": ParamSpec(str),
        "weight_unit": ParamSpec(float, minimum=1e-300, maximum=1e300),
        "best_round": ParamSpec(int, minimum=0, maximum="iterations"),
    },
)

_EMBEDDING = Layout(
    {
        "keys": DatasetSpec(_TEXT, ("keys",), is_required=True),
        "vectors": DatasetSpec(_FLOATS, ("keys", "dim"), is_required=True, min_size=1),
        "counts": DatasetSpec(_INT64, ("keys",), is_required=True, minimum=0, maximum=_MAX_COUNT),
        # `Vectors.from_result` checks these two shapes.
        "partners": DatasetSpec(_FLOATS, (None, None)),
        "lengths": DatasetSpec(_FLOATS, (None, None), minimum=0),
        "held_out": DatasetSpec(("int32", "int64"), (None, 2), minimum=0, index_of="keys"),
        "non_edges": DatasetSpec(("int32", "int64"), (None, 2), minimum=0, index_of="keys"),
    },
    {
        "hold_out": ParamSpec(float, minimum=0, maximum=1),
        "source_column": ParamSpec(str),
        "target_column": ParamSpec(str),
    },
)

_TREES = Layout(
    {
        "intercept": DatasetSpec(_FLOAT64, (None,), is_required=True),
        "huber_delta": DatasetSpec(_FLOAT64, (None,), minimum=0),
        "classes": DatasetSpec(_LABELS, (None,), min_size=2),
        "targets": DatasetSpec(_TEXT, (None,), min_size=2),
        "feature_count": DatasetSpec(_INT64, (), is_required=True, minimum=1, maximum=_MAX_INT32),
        "feature_names": DatasetSpec(_TEXT, (None,)),
        "columns": DatasetSpec(_TEXT, (None,)),
        "dates/*/origin": DatasetSpec(
            _INT64, (), requires=("*/order",), minimum=-_MAX_DAYS, maximum=_MAX_DAYS
        ),
        "dates/*/order": DatasetSpec(
            _TEXT, (), requires=("*/origin",), choices=("day-first", "month-first", "time", "")
        ),
        "numbers/*/origin": DatasetSpec(
            ("float64", "int64", "uint64"), (), requires=("*/exponent",)
        ),
        "numbers/*/exponent": DatasetSpec(
            _INT64, (), requires=("*/separators",), minimum=-_MAX_EXPONENT, maximum=_MAX_EXPONENT
        ),
        "numbers/*/separators": DatasetSpec(_FLOAT64, (None, 2), requires=("*/origin",)),
        "embedded/columns": DatasetSpec(_TEXT, ("embedded columns",), requires=("*/tables",)),
        "embedded/tables": DatasetSpec(
            _INT64, ("embedded columns",), requires=("*/reads",), minimum=0, index_of="tables"
        ),
        "embedded/reads": DatasetSpec(
            _TEXT,
            ("tables",),
            requires=("*/columns",),
            choices=("keys", "unicode keys", "words", "normalized words"),
        ),
        "embedded/*/keys": DatasetSpec(_TEXT, ("* keys",), requires=("*/vectors",)),
        "embedded/*/vectors": DatasetSpec(
            _FLOATS, ("* keys", None), requires=("*/keys",), min_size=1
        ),
        "absent/exceptions": DatasetSpec(_INT64, (None,), requires=("*/ambiguous",), minimum=0),
        "absent/ambiguous": DatasetSpec(_INT64, (None,), requires=("*/stored_nan",)),
        "absent/stored_nan": DatasetSpec(("uint8",), (), requires=("*/exceptions",), maximum=1),
        "tokens/*/labels": DatasetSpec(_TEXT, (None,), requires=("*/markers",)),
        "tokens/*/markers": DatasetSpec(_TEXT, (None,), requires=("*/labels",)),
        "folds_case": DatasetSpec(("uint8",), (), maximum=1),
        "categories/*": DatasetSpec(("int64", TEXT), (None,)),
        "encoders/*/features": DatasetSpec(_INT32, ("* sources",), requires=("*/category_counts",)),
        "encoders/*/category_counts": DatasetSpec(
            _INT32, ("* sources",), requires=("*/statistics",), minimum=0
        ),
        "encoders/*/statistics": DatasetSpec(
            _TEXT, ("* statistics",), requires=("*/values",), min_size=1
        ),
        "encoders/*/values": DatasetSpec(
            _FLOAT32, (None, "* statistics"), requires=("*/features",)
        ),
        "encoders/*/keys": DatasetSpec(_INT64, (None,), requires=("*/features",), minimum=0),
        "importances": DatasetSpec(_FLOAT64, (None,)),
        "sparse_importances/features": DatasetSpec(
            _INT32, ("used features",), requires=("*/fractions",), minimum=0
        ),
        "sparse_importances/fractions": DatasetSpec(
            _FLOAT64, ("used features",), requires=("*/features",)
        ),
        "tree_starts": DatasetSpec(_INT64, (None,), is_required=True, min_size=1),
        "category_codes": DatasetSpec(_INT32, (None,)),
        "nodes/feature": DatasetSpec(_INT32, ("nodes",), is_required=True),
        "nodes/left": DatasetSpec(_INT32, ("nodes",), is_required=True),
        "nodes/categories": DatasetSpec(_INT32, ("nodes",), minimum=0),
        "nodes/missing_left": DatasetSpec(("uint8",), ("nodes",), is_required=True, maximum=1),
        "nodes/threshold": DatasetSpec(
            _FLOAT32, ("nodes",), is_required=True, allows_infinity=True
        ),
        "nodes/value": DatasetSpec(_FLOAT32, ("nodes",), is_required=True),
        # A gain or a cover may have overflowed float32.
        "nodes/gain": DatasetSpec(
            _FLOATS, ("nodes",), is_required=True, minimum=0, allows_infinity=True
        ),
        "nodes/cover": DatasetSpec(
            _FLOAT32, ("nodes",), is_required=True, minimum=0, allows_infinity=True
        ),
    },
    {
        "objective": ParamSpec(str, is_required=True),
        "quantile": ParamSpec(float, minimum=0, maximum=1, allows_text=True),
        "tweedie_power": ParamSpec(float, minimum=1, maximum=2),
        "absent": ParamSpec(str, choices=("missing", "zero", "both")),
        "from_libsvm": ParamSpec(bool),
        "interaction_constraints": ParamSpec(str),
        "custom_link": ParamSpec(str, choices=("identity", "other")),
        "has_offset": ParamSpec(bool),
        "offset": ParamSpec(str),
        **dict.fromkeys(("target", "weight", "group", "metric", "monotone"), ParamSpec(str)),
    },
)

_PREDICTIONS = Layout(
    {
        "predictions": DatasetSpec(
            _FLOATS, (None, "classes"), is_required=True, min_rank=1, allows_infinity=True
        ),
        "classes": DatasetSpec(_LABELS, ("classes",), min_size=2),
        "outputs": DatasetSpec(_TEXT, ("classes",), min_size=2),
    }
)

_SAMPLE = Layout(
    {"indices": DatasetSpec(("int64", "int32", "uint32"), (None,), is_required=True, minimum=0)}
)

_SPILL_FILE = Layout(
    {
        "keys": DatasetSpec(_TEXT, ("keys",), is_required=True),
        "counts": DatasetSpec(_INT64, ("keys",), is_required=True),
        "input_counts": DatasetSpec(_INT64, ("keys",), is_required=True),
        "tokens": DatasetSpec(_INT32, (None,), is_required=True),
        "block_times": DatasetSpec(_INT64, ("blocks",), is_required=True),
        "block_bounds": DatasetSpec(_INT64, ("blocks", 2), is_required=True),
        "page_bounds": DatasetSpec(_INT64, (None,), is_required=True, min_size=2),
    },
    {"corpus": ParamSpec(str, is_required=True)},
    requires_checksums=True,
)

_CHECKPOINT = Layout(
    {
        CHECKPOINT_POSITION: DatasetSpec(_INT64, (2,), minimum=1),
        "checkpoint/loss_sums": DatasetSpec(_FLOAT64, ("iterations", 2), is_required=True),
        "checkpoint/inputs/*": DatasetSpec(("uint64",), ()),
        "history/bytes_sent": DatasetSpec(_INT64, ("iterations",), is_required=True, minimum=0),
    },
    {"fingerprint": ParamSpec(str, is_required=True)},
)

_EMBEDDING_CHECKPOINT = Layout(
    {
        "partners": DatasetSpec(_FLOATS, ("keys", "dim"), is_required=True),
        "lengths": DatasetSpec(_FLOATS, ("keys", 2), minimum=0),
    },
    {"dim": ParamSpec(int, minimum="dim", maximum="dim")},
)

_LAYOUTS_BY_KIND = {
    "embedding": _EMBEDDING,
    "trees": _TREES,
    "predictions": _PREDICTIONS,
    "sample": _SAMPLE,
    "encoded text": _SPILL_FILE,
}


def get_layout(kind: str, dataset_names: Container[str]) -> Layout:
    """Return the layout of a file of `kind`, which is a checkpoint if it stores a position."""
    layout = _COMMON | _LAYOUTS_BY_KIND.get(kind, Layout())
    if CHECKPOINT_POSITION not in dataset_names:
        return layout
    return layout | _CHECKPOINT | (_EMBEDDING_CHECKPOINT if kind == "embedding" else Layout())
