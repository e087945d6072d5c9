"""CatBoost's parameters, objectives and metrics."""

from collections.abc import Mapping
from typing import Any

from foldloom.models.params.table import (
    BINARY,
    CLASSIFICATION,
    COLUMNS_REASON,
    FILES_REASON,
    LOGGING_REASON,
    MULTICLASS,
    REGRESSION,
    Objective,
    ParameterTable,
    Requirement,
    StoppingMetric,
    expand_aliases,
    parse_aliases,
    require_early_stopping,
    require_value,
)

_CATEGORY_NAMES = """
    combinations_ctr counter_calc_method ctr_description ctr_leaf_count_limit
    ctr_target_border_count final_ctr_computation_mode max_ctr_complexity model_size_reg
    one_hot_max_size per_feature_ctr simple_ctr store_all_simple_ctr
"""
_NAMES = """
    allow_const_label allow_writing_files approx_on_full_history bagging_temperature
    boost_from_average boosting_type bootstrap_type border_count=max_bin
    class_weight=class_weights=auto_class_weights=scale_pos_weight depth=max_depth
    diffusion_temperature early_stopping_rounds=od_wait feature_border_type feature_weights
    first_feature_use_penalties fold_len_multiplier fold_permutation_block grow_policy has_time
    ignored_features l2_leaf_reg=reg_lambda langevin leaf_estimation_backtracking
    leaf_estimation_iterations leaf_estimation_method learning_rate=eta
    logging_level=verbose=silent=verbose_eval max_leaves=num_leaves metadata metric=eval_metric
    min_data_in_leaf=min_child_samples model_shrink_mode model_shrink_rate monotone_constraints
    mvs_reg nan_mode num_class=classes_count objective=loss_function od_type penalties_coefficient
    per_float_feature_quantization per_object_feature_penalties posterior_sampling random_score_type
    random_seed=random_state random_strength rounds=iterations=n_estimators=
    num_boost_round=num_trees rsm=colsample_bylevel sampling_frequency score_function
    sparse_features_conflict_fraction subsample task_type thread_count used_ram_limit
"""


def _derive_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Choose the bootstrap type under which the given sampling parameter acts."""
    if "bootstrap_type" in values:
        return {}
    if "bagging_temperature" in values:
        return {"bootstrap_type": "Bayesian"}
    if "mvs_reg" in values:
        return {"bootstrap_type": "MVS"}
    if "subsample" in values and values.get("task") == "multiclass":
        return {"bootstrap_type": "Bernoulli"}
    return {}


CATBOOST = ParameterTable(
    library="CatBoost",
    canonical_names=parse_aliases(_NAMES + _CATEGORY_NAMES),
    unsupported=expand_aliases(
        {
            "cat_features text_features embedding_features tokenizers dictionaries "
            "feature_calcers text_processing": COLUMNS_REASON,
            "train_dir name save_snapshot snapshot_file snapshot_interval input_borders "
            "output_borders": FILES_REASON,
            "custom_loss custom_metric metric_period": LOGGING_REASON,
            "use_best_model best_model_min_trees od_pval eval_fraction": (
                'foldloom searches the round count itself; set "early_stopping_rounds" or "rounds"'
            ),
            "class_names target_border": "the classes are the target's labels",
            "devices device_config gpu_ram_part gpu_cat_features_storage pinned_memory_size "
            "data_partition fixed_binary_splits ctr_history_unit": "CatBoost trains on the CPU",
        }
    ),
    allowed_values={"task_type": ("CPU",), "od_type": ("Iter",)},
    derive_values=_derive_values,
    defaults={"grow_policy": "SymmetricTree", "boosting_type": "Plain"},
    requirements=(
        require_early_stopping("metric early_stopping_rounds od_type"),
        require_value("min_data_in_leaf", "grow_policy", "Depthwise", "Lossguide"),
        require_value("max_leaves", "grow_policy", "Lossguide"),
        require_value("subsample", "bootstrap_type", "MVS", "Bernoulli"),
        require_value("bagging_temperature", "bootstrap_type", "Bayesian"),
        require_value("mvs_reg", "bootstrap_type", "MVS"),
        require_value("fold_len_multiplier approx_on_full_history", "boosting_type", "Ordered"),
        Requirement(("diffusion_temperature",), "langevin", bool, '"langevin": true'),
        require_value(_CATEGORY_NAMES, "categories", "native"),
        require_value("class_weight", "task", *CLASSIFICATION),
        require_value("num_class", "task", *MULTICLASS),
    ),
    objectives=expand_aliases(
        {
            "RMSE": Objective(),
            "MAE Huber Quantile Expectile Lq": Objective(predicts_mean=False),
            "MAPE LogCosh": Objective(predicts_mean=False, needs_raw_labels=True),
            "Poisson Tweedie": Objective(link="log"),
            "LogLinQuantile": Objective(link="log", predicts_mean=False),
            "CrossEntropy": Objective((*BINARY, *REGRESSION), "logit", needs_raw_labels=True),
            "Focal": Objective(BINARY, "logit"),
            "MultiClass": Objective(MULTICLASS, "softmax"),
            "MultiClassOneVsAll": Objective(MULTICLASS, "one_vs_all"),
        }
    ),
    # The same loss for labels of 0 and 1, but `Logloss` needs both classes in every fold.
    objective_aliases={"Logloss": "CrossEntropy"},
    # CatBoost computes a regression metric on raw scores, whatever the objective's link.
    metrics=expand_aliases(
        {
            "RMSE MAE MedianAbsoluteError Quantile Expectile Lq Huber": StoppingMetric(
                link="identity"
            ),
            "R2": StoppingMetric(greater_is_better=True, link="identity"),
            "MAPE SMAPE MSLE LogCosh": StoppingMetric(needs_raw_labels=True, link="identity"),
            "Poisson Tweedie LogLinQuantile": StoppingMetric(link="log"),
            "CrossEntropy": StoppingMetric((*BINARY, *REGRESSION), link="logit"),
            "Logloss BrierScore BalancedErrorRate Focal": StoppingMetric(BINARY),
            "PRAUC F F1 Precision Recall BalancedAccuracy NormalizedGini "
            "LogLikelihoodOfPrediction": StoppingMetric(BINARY, greater_is_better=True),
            "AUC Accuracy MCC Kappa WKappa TotalF1": StoppingMetric(
                CLASSIFICATION, greater_is_better=True
            ),
            "ZeroOneLoss HammingLoss HingeLoss": StoppingMetric(CLASSIFICATION),
            "MultiClass MultiClassOneVsAll": StoppingMetric(MULTICLASS),
        }
    ),
)
