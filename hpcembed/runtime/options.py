"""Options: frozen dataclass fields, declared once for keywords, flags, TOML keys and docstrings."""

import inspect
import operator
import os
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import Any, Literal

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.keywords import check_method_keywords
from hpcembed.runtime.option_values import convert_value

FilePath = str | os.PathLike[str]

_COMPARISONS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "below": operator.lt,
}
_MIN_MEMORY_BYTES = 2**20
_MEMORY_SIZE_PATTERN = r"(\d{1,30}(?:\.\d*)?(?:E\+?\d\d?)?) ?([KMGT]?)(?:I?B)?"
_DOCSTRING_WIDTH = 88


def declare_option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    exclusive_minimum: float | None = None,
    maximum: float | None = None,
    exclusive_maximum: float | None = None,
    flag_type: Any = None,
    parse: Callable[[Any], Any] = lambda value: value,
    serialize: Callable[[Any], str | float | None] = lambda value: None,
    inherited: bool = False,
    coupled_with: tuple[str, ...] = (),
) -> Any:
    """Return the dataclass field of an option.

    `flag_type` is the type of the command-line flag, where the Python keyword accepts more.
    `parse` converts the accepted forms of a value to one, or to None if the value is empty.
    `serialize` validates a value outside the flag's type and returns its stored form. If it
    returns None, the value is converted to the flag's type.

    An `inherited` option describes the model, so a run with `init` takes it from that model,
    unless it is given or an option in `coupled_with` is given another value than the model's.
    For any option, None means "not given", and validation substitutes `default`.
    """
    bounds = {
        "at least": minimum,
        "above": exclusive_minimum,
        "at most": maximum,
        "below": exclusive_maximum,
    }
    metadata = {
        "help": help,
        "bounds": bounds,
        "flag_type": flag_type,
        "parse": parse,
        "serialize": serialize,
        "inherited": inherited,
        "coupled_with": coupled_with,
    }
    return field(default=default, metadata=metadata)


# Construction does not validate, as scikit-learn requires of estimators; `validate_options` does.
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Options:
    """The options of every computing command."""

    device: Literal["auto", "cuda", "cpu"] = declare_option(
        "auto", "Device to compute on. auto selects the GPU if every rank has a usable one."
    )
    seed: int = declare_option(
        0, "Seed of all random numbers.", minimum=0, maximum=2**63 - 1, inherited=True
    )
    threads: int | None = declare_option(
        None,
        "CPU threads per rank. By default, a node's cores are divided among its ranks.",
        minimum=1,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TransportOptions(Options):
    """The options of commands that exchange device arrays."""

    transport: Literal["auto", "host", "cuda-mpi", "nccl"] = declare_option(
        "auto",
        "How GPUs exchange arrays. auto selects the first of nccl, cuda-mpi and host that works.",
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TrainingOptions(TransportOptions):
    """The options of every training command."""

    max_memory: str | int | None = declare_option(
        None,
        "Device memory limit per rank, such as 500M or 20G; larger input is streamed. By default, "
        "all free memory.",
        flag_type=str | None,
        serialize=lambda size: str(parse_memory_size(size)),
    )
    checkpoint: FilePath | None = declare_option(
        None,
        "Checkpoint file to write and to resume from. On the command line, the default is "
        "NAME.checkpoint.h5 next to the output.",
    )
    checkpoint_every: float | None = declare_option(
        None,
        "Seconds between checkpoints; 0 writes one after every round. By default 60, or 100 times "
        "the duration of a checkpoint if that is longer.",
        minimum=0,
    )

    def get_input_files(self) -> list[Path]:
        """Return the existing files that options name, which no output may overwrite."""
        values = (getattr(self, name, None) for name in ("init", "vocabulary"))
        paths = (Path(value) for value in values if isinstance(value, str | os.PathLike))
        return [path for path in paths if path.is_file()]


class KeywordEstimator:
    """Mixin for an estimator that inherits its keywords from an options class.

    The keywords stay assignable, as `set_params` requires. `validate_options` takes the frozen
    snapshot of them that a run uses. List this class before the options class.
    """

    # The options that hold their default only because they were never set. `init` may supply them.
    _unset_names: frozenset[str] = frozenset()

    __delattr__ = object.__delattr__

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)["_unset_names"] = self._unset_names - {name}
        object.__setattr__(self, name, value)

    def __init_subclass__(cls, **keywords: Any) -> None:
        options_classes = [base for base in cls.__bases__ if "__dataclass_fields__" in vars(base)]
        if options_classes and "__init__" not in vars(cls):
            cls.__init__ = _make_constructor(options_classes[0])  # type: ignore[method-assign]
        super().__init_subclass__(**keywords)


def _make_constructor(options_class: type) -> Callable[..., None]:
    """Return an estimator's `__init__`, which sets the options and records those not given."""
    set_options = vars(options_class)["__init__"]

    @check_method_keywords  # the generated TypeError would name the options class
    @wraps(set_options)
    def initialize_estimator(self: Any, **keywords: Any) -> None:
        set_options(self, **keywords)
        self._unset_names = frozenset(self.__dataclass_fields__.keys() - keywords.keys())

    return initialize_estimator


def validate_options[OptionsT: Options](options: OptionsT) -> OptionsT:
    """Return a frozen, validated copy of an options object or of an estimator's keywords."""
    values = {
        option.name: validate_value(option, getattr(options, option.name))
        for option in fields(options)
    }
    classes = type(options).__mro__
    return next(cls for cls in classes if "__dataclass_fields__" in vars(cls))(**values)


def validate_value(option: Field, value: Any) -> Any:
    """Return the value that a run uses, which for None is the default. Raise InputError if none."""
    value = option.default if value is None else option.metadata["parse"](value)
    if value is None or option.metadata["serialize"](value):
        return value
    value = convert_value(option.name, value, get_flag_type(option))
    for relation, bound in option.metadata["bounds"].items():
        if bound is not None and not _COMPARISONS[relation](value, bound):
            raise InputError(f"{option.name} must be {relation} {bound}, not {value}")
    return value


def serialize_options(options: Options) -> dict[str, Any]:
    """Return the options as `/params` stores them. Raise InputError if a value is invalid."""
    return {
        option.name: _serialize_value(option, getattr(options, option.name))
        for option in fields(options)
    }


def find_inherited_values(keywords: Options, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a model's `params` that the unvalidated `keywords` inherit."""
    stored_values = serialize_options(keywords)

    def is_given(name: str) -> bool:
        is_unset = name in getattr(keywords, "_unset_names", ())
        return not is_unset and getattr(keywords, name, None) is not None

    def is_changed(name: str) -> bool:
        return is_given(name) and stored_values[name] not in (None, "auto", params.get(name))

    return {
        option.name: params[option.name]
        for option in fields(keywords)
        if option.metadata["inherited"]
        and not is_given(option.name)
        and params.get(option.name) is not None
        and not any(map(is_changed, option.metadata["coupled_with"]))
    }


def get_flag_type(option: Field) -> Any:
    """Return the type of an option's command-line flag."""
    if option.type == FilePath | None:
        return Path | None
    return option.metadata["flag_type"] or option.type


def describe_option(option: Field, options_class: type[Options]) -> str:
    """Return the help text of an option of `options_class`."""
    is_inherited = option.metadata["inherited"] and hasattr(options_class, "init")
    return option.metadata["help"] + (" Inherited from init." if is_inherited else "")


def sort_options(options_class: type[Options]) -> list[Field]:
    """Return the fields of `options_class`, those of the most specific class first."""
    names = [name for cls in options_class.__mro__ for name in inspect.get_annotations(cls)]
    return sorted(fields(options_class), key=lambda option: names.index(option.name))


def document_options[Target](options_class: type[Options]) -> Callable[[Target], Target]:
    """Return a decorator that replaces the docstring line `{options}` with numpydoc entries."""

    def insert_entries(target: Target) -> Target:
        entries = "\n".join(
            _format_parameter(option, options_class) for option in sort_options(options_class)
        )
        target.__doc__ = inspect.cleandoc(target.__doc__ or "").replace("{options}", entries)
        return target

    return insert_entries


def parse_memory_size(size: str | int) -> int:
    """Convert a size to bytes. K, M, G and T are powers of 1,024, as in Slurm."""
    match = re.fullmatch(_MEMORY_SIZE_PATTERN, str(size).strip().upper())
    byte_count = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if byte_count < _MIN_MEMORY_BYTES:
        raise InputError(f"max_memory must be a size of at least 1M, such as 20G, not {size!r}")
    return byte_count


def _serialize_value(option: Field, value: Any) -> Any:
    value = validate_value(option, value)
    return None if value is None else option.metadata["serialize"](value) or value


def _format_parameter(option: Field, options_class: type[Options]) -> str:
    """Return the numpydoc entry of an option."""
    type_name = inspect.formatannotation(option.type)
    type_name = re.sub(r"\b[a-z_][\w.]*\.(?=\w)", "", type_name)  # drops module names
    type_name = re.sub(r"Literal\[(.*?)\]", r"{\1}", type_name)
    type_name = type_name.replace("PathLike[str]", "path-like").replace(" | ", " or ")
    description = textwrap.fill(describe_option(option, options_class), _DOCSTRING_WIDTH)
    header = f"{option.name} : {type_name}, default={option.default!r}"
    return f"{header}\n{textwrap.indent(description, '    ')}"
