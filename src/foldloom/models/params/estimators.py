"""The constructor arguments of a scikit-learn-compatible estimator."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.errors import SpecError, suggest_name
from foldloom.models.params.classes import find_class_code, order_by_code, resolve_class_weights
from foldloom.models.params.lightgbm import LIGHTGBM
from foldloom.models.params.table import (
    ParameterTable,
    Requirement,
    build_parameter_error,
    check_requirements,
    require_value,
)
from foldloom.models.params.xgboost import XGBOOST

# Their estimators take any keyword argument, and the library ignores those that it does not know.
_TABLES_BY_PACKAGE = {"lightgbm": LIGHTGBM, "xgboost": XGBOOST}
_KERNEL_REQUIREMENTS = (
    require_value("degree", "kernel", "poly", "polynomial"),
    require_value("coef0", "kernel", "poly", "polynomial", "sigmoid"),
    Requirement(("gamma",), "kernel", lambda kernel: kernel != "linear", 'a nonlinear "kernel"'),
)
_EARLY_STOPPING_REQUIREMENT = Requirement(
    ("validation_fraction",), "early_stopping", bool, '"early_stopping"'
)
# Arguments that scikit-learn ignores without a warning, by the start of the class's name.
_REQUIREMENTS: dict[tuple[str, ...], tuple[Requirement, ...]] = {
    ("SVC", "SVR", "NuSV", "KernelRidge"): _KERNEL_REQUIREMENTS,
    ("MLP",): (
        require_value("learning_rate momentum nesterovs_momentum", "solver", "sgd"),
        require_value("power_t", "learning_rate", "invscaling"),
        require_value("beta_1 beta_2 epsilon", "solver", "adam"),
        require_value(
            "batch_size learning_rate_init early_stopping n_iter_no_change shuffle",
            "solver",
            "sgd",
            "adam",
        ),
        require_value("max_fun", "solver", "lbfgs"),
        _EARLY_STOPPING_REQUIREMENT,
    ),
    ("SGD", "Perceptron"): (
        require_value("l1_ratio", "penalty", "elasticnet"),
        require_value(
            "epsilon", "loss", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"
        ),
        require_value("power_t", "learning_rate", "invscaling"),
        Requirement(
            ("eta0",),
            "learning_rate",
            lambda name: name != "optimal",
            'a "learning_rate" other than optimal',
        ),
        _EARLY_STOPPING_REQUIREMENT,
    ),
    ("GradientBoosting",): (
        require_value("alpha", "loss", "huber", "quantile"),
        Requirement(("validation_fraction", "tol"), "n_iter_no_change", bool, '"n_iter_no_change"'),
    ),
    ("HistGradientBoosting",): (
        require_value("quantile", "loss", "quantile"),
        replace(
            _EARLY_STOPPING_REQUIREMENT,
            names=("validation_fraction", "n_iter_no_change", "scoring"),
        ),
    ),
    ("KNeighbors", "RadiusNeighbors"): (require_value("p", "metric", "minkowski"),),
    ("Dummy",): (
        require_value("constant", "strategy", "constant"),
        require_value("quantile", "strategy", "quantile"),
    ),
}
_LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")


def get_package_name(estimator_class: type) -> str:
    """Return the top-level package that defines `estimator_class`."""
    return estimator_class.__module__.partition(".")[0]


def get_parameter_table(estimator_class: type) -> ParameterTable | None:
    """Return the parameter table of the library of `estimator_class`, or None."""
    return _TABLES_BY_PACKAGE.get(get_package_name(estimator_class))


def resolve_arguments(estimator_class: type, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return `params` under the argument names of `estimator_class`; reject ineffective ones."""
    if (table := get_parameter_table(estimator_class)) is not None:
        return _resolve_aliases(table, estimator_class().get_params(), params)
    arguments = inspect.signature(estimator_class).parameters
    class_name = estimator_class.__name__
    if any(argument.kind == argument.VAR_KEYWORD for argument in arguments.values()):
        return dict(params)
    for key in params:
        if key not in arguments:
            hint = suggest_name(key, arguments)
            raise SpecError(f'{class_name} has no argument "{key}". {hint}', token=key)
    defaults = {name: argument.default for name, argument in arguments.items()}
    keys = {key: key for key, value in params.items() if value != defaults[key]}
    for prefixes, requirements in _REQUIREMENTS.items():
        if get_package_name(estimator_class) == "sklearn" and class_name.startswith(prefixes):
            check_requirements(requirements, keys, defaults | dict(params))
    return dict(params)


def _resolve_aliases(
    table: ParameterTable, defaults: Mapping[str, Any], params: Mapping[str, Any]
) -> dict[str, Any]:
    """Rename aliases in `params`, which the constructor's `defaults` would otherwise override."""
    argument_names = {
        table.canonical_names[key]: key for key in defaults if key in table.canonical_names
    }
    wrapper_params = {
        key: value
        for key, value in params.items()
        if key in defaults and key not in table.canonical_names
    }
    keys = table.map_keys({key: params[key] for key in params if key not in wrapper_params})
    for name in keys.keys() & {"metric", "early_stopping_rounds"}:
        remedy = f'Use "kind: {table.library.lower()}".'
        raise build_parameter_error(
            keys[name], f"needs validation rows, which an estimator lacks. {remedy}"
        )
    values = {
        name: defaults[key] for name, key in argument_names.items() if defaults[key] is not None
    }
    table.check_dependencies(keys, values | {name: params[key] for name, key in keys.items()})
    return wrapper_params | {
        argument_names.get(name, key): params[key] for name, key in keys.items()
    }


def validate_estimator_params(estimator: Any) -> None:
    """Raise scikit-learn's error for an invalid argument of `estimator`, without any data."""
    if get_package_name(type(estimator)) != "sklearn":
        return
    with warnings.catch_warnings(action="ignore"):
        try:
            estimator.fit(None, None)
        except Exception as error:
            # Only the error for an invalid argument is both; any other is about the missing data.
            if isinstance(error, ValueError) and isinstance(error, TypeError):
                raise


def has_log_link(estimator: Any) -> bool:
    """Return whether `estimator` needs non-negative labels, which rules out centring them."""
    from sklearn.utils import get_tags

    params = estimator.get_params(deep=False)
    losses = str([params.get(name) for name in ("loss", "criterion", "objective")]).lower()
    has_log_link_loss = any(loss in losses for loss in _LOG_LINK_LOSSES)
    return has_log_link_loss or bool(get_tags(estimator).target_tags.positive_only)


def translate_labels(arguments: Mapping[str, Any], labels: Labels) -> dict[str, Any]:
    """Return the arguments that name classes, for an estimator that sees only their indexes.

    A class's index is its position among the class codes that occur in `labels`.
    """
    target = labels.target
    codes = np.unique(labels.values).tolist()
    translated: dict[str, Any] = {}
    for key, value in arguments.items():
        if key in ("class_weight", "class_weights") and isinstance(value, dict | list):
            weights = resolve_class_weights(key, value, labels)[codes]
            translated[key] = dict(enumerate(weights.tolist()))
        elif key in ("priors", "class_prior") and isinstance(value, list):
            priors = order_by_code(key, value, target)
            translated[key] = priors[codes] * priors.sum() / priors[codes].sum()
        elif key == "constant" and value is not None:
            code = find_class_code(key, value, target)
            if code not in codes:
                raise build_parameter_error(
                    key, f'names "{value}", which a fold\'s training rows lack.'
                )
            translated[key] = codes.index(code)
    return translated
