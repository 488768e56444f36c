"""Errors for unknown keywords, flags and TOML keys, which name the equivalent in hpcembed."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from functools import wraps
from typing import Any, cast

_MIN_SIMILARITY = 0.75
# Each name's equivalents in gensim, XGBoost, LightGBM, scikit-learn, CatBoost, node2vec and NumPy.
# Where several entries list an equivalent, the first entry that the call accepts applies.
_EQUIVALENTS = {
    "seed": "random_state random_seed rng",
    "threads": "n_jobs nthread nthreads num_thread num_threads thread_count workers",
    "device": "device_type task_type",
    "delimiter": "sep",
    "checkpoint": "snapshot_file",
    "checkpoint_every": "snapshot_interval",
    "init": "xgb_model init_model input_model warm_start",
    "rounds": "n_estimators num_boost_round num_round num_rounds num_iteration num_iterations "
    "num_tree num_trees nrounds n_iter max_iter iterations",
    "max_depth": "depth",
    "max_leaves": "num_leaves num_leaf max_leaf max_leaf_nodes grow_policy",
    "l1": "alpha reg_alpha lambda_l1 l1_regularization",
    "l2": "lambda reg_lambda lambda_l2 l2_regularization l2_leaf_reg",
    "learning_rate": "eta shrinkage_rate lr alpha start_alpha",
    "gamma": "min_split_loss min_gain_to_split min_split_gain min_impurity_decrease",
    "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian min_hessian",
    "min_child_samples": "min_data_in_leaf min_data_per_leaf min_data min_samples_leaf",
    "max_step": "max_delta_step max_tree_output max_leaf_output",
    "subsample": "bagging_fraction sub_row",
    "column_sample_by_tree": "colsample_bytree feature_fraction sub_feature",
    "column_sample_by_level": "colsample_bylevel rsm",
    "monotone": "monotone_constraints monotone_constraint monotonic_cst",
    "interaction_constraints": "interaction_cst",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "method": "tree_method",
    "max_bins": "max_bin border_count",
    "parallel": "tree_learner",
    "objective": "loss loss_function application obj fobj",
    "quantile": "quantile_alpha",
    "tweedie_power": "tweedie_variance_power variance_power power",
    "huber_delta": "huber_slope delta",
    "metric": "eval_metric metrics scoring custom_metric",
    "early_stopping": "early_stopping_rounds early_stopping_round n_iter_no_change od_wait",
    "valid_fraction": "validation_fraction",
    "valid": "eval_set evals valid_sets eval_X eval_y X_val y_val sample_weight_eval_set "
    "eval_sample_weight eval_group eval_qid",
    "categorical": "categorical_feature categorical_features categorical_column cat_features "
    "enable_categorical",
    "ignore": "ignore_column ignored_features",
    "group": "qid group_id group_column",
    "offset": "base_margin init_score baseline base_margin_eval_set eval_init_score",
    "sample_weight": "weight weight_column",
    "weight": "sample_weight weight_column",
    "y": "label label_column target",
    "target": "label label_column",
    "data": "sentences corpus corpus_file corpus_iterable graph edges",
    "dim": "vector_size size dimensions n_components",
    "epochs": "iter iterations max_iter",
    "min_learning_rate": "min_alpha end_alpha",
    "noise_exponent": "ns_exponent",
    "model": "sg",
    "window": "window_size context_size",
    "walks": "num_walks walks_per_node",
    "columns": "weight_key",
    "commonest": "restrict_vocab",
    "match_case": "case_insensitive",
    "count": "size n n_samples k topn",
    "population": "n_population",
}
_DIFFERENCES = {
    "sg": "sg=1 corresponds to skipgram, and sg=0 to cbow",
    "case_insensitive": "it has the opposite meaning",
    "scale_pos_weight": "it takes weights by class",
    "interaction_cst": "each unlisted feature is then a group by itself",
    "is_unbalance": "its value is then balanced",
    "enable_categorical": "text and category columns need no option",
}


def suggest_name(unknown_name: str, advice_by_name: Mapping[str, str]) -> str:
    """Return the end of an error message that names the replacement of `unknown_name`, if any.

    The keys of `advice_by_name` are the valid names, and its values are how to show them.
    """
    names_by_spelling = {name: name for name in advice_by_name}
    for name, equivalents in _EQUIVALENTS.items():
        if name in advice_by_name:
            names_by_spelling = dict.fromkeys(equivalents.split(), name) | names_by_spelling
    if unknown_name in names_by_spelling:
        difference = f" ({_DIFFERENCES[unknown_name]})" if unknown_name in _DIFFERENCES else ""
        return f"; use {advice_by_name[names_by_spelling[unknown_name]]}{difference}"
    matches = difflib.get_close_matches(unknown_name.lower(), names_by_spelling, 1, _MIN_SIMILARITY)
    return f"; did you mean {advice_by_name[names_by_spelling[matches[0]]]}?" if matches else ""


def describe_unknown_keyword(
    call_name: str, keyword: str, advice_by_name: Mapping[str, str]
) -> str:
    """Return the error message for a keyword that the call `call_name` does not accept."""
    suggestion = suggest_name(keyword, advice_by_name)
    return f"{call_name}() got an unexpected keyword argument {keyword!r}{suggestion}"


def describe_estimator_keyword(estimator: Any, method_name: str, keyword: str) -> str:
    """Return the error message for an unknown keyword of an estimator's method or constructor."""
    class_name = type(estimator).__name__
    option_names = [option.name for option in fields(estimator)]
    fit_names = _get_keyword_names(estimator.fit)
    if method_name == "fit":
        advice_by_name = {name: f"{class_name}({name}=...)" for name in option_names}
        advice_by_name |= {name: name for name in fit_names}
    else:
        advice_by_name = {name: f"fit({name}=...)" for name in fit_names}
        advice_by_name |= {name: name for name in option_names}
    call_name = class_name if method_name == "__init__" else f"{class_name}.{method_name}"
    return describe_unknown_keyword(call_name, keyword, advice_by_name)


def check_method_keywords[MethodT: Callable](method: MethodT) -> MethodT:
    """Decorate an estimator's `__init__` or `fit`, so that its TypeError names the replacement."""
    names = _get_keyword_names(method)

    @wraps(method)
    def call_method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if keyword := _find_unknown_keyword(keywords, names):
            raise TypeError(describe_estimator_keyword(self, method.__name__, keyword))
        if arguments and method.__name__ == "__init__":
            raise TypeError(f"{type(self).__name__}() takes only keywords; pass the data to fit")
        return method(self, *arguments, **keywords)

    return cast(MethodT, call_method)


def check_function_keywords[FunctionT: Callable](
    options_class: type,
) -> Callable[[FunctionT], FunctionT]:
    """Return the same decorator for a function whose `**options` are those of `options_class`."""

    def add_check(function: FunctionT) -> FunctionT:
        names = [*_get_keyword_names(function), *(option.name for option in fields(options_class))]

        @wraps(function)
        def call_function(*arguments: Any, **keywords: Any) -> Any:
            if keyword := _find_unknown_keyword(keywords, names):
                advice_by_name = {name: name for name in names}
                raise TypeError(
                    describe_unknown_keyword(function.__name__, keyword, advice_by_name)
                )
            return function(*arguments, **keywords)

        return cast(FunctionT, call_function)

    return add_check


def _find_unknown_keyword(keywords: Iterable[str], names: Collection[str]) -> str | None:
    return next((keyword for keyword in keywords if keyword not in names), None)


def _get_keyword_names(function: Callable) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
