"""LightGBM's parameters, objectives and metrics."""

from collections.abc import Mapping
from typing import Any

from foldloom.models.params.table import (
    BINARY,
    COLUMNS_REASON,
    FILES_REASON,
    LOGGING_REASON,
    MULTICLASS,
    PREDICTION_REASON,
    RANKING_REASON,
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

_NAMES = """
    alpha auc_mu_weights bagging_fraction=bagging=sub_row=subsample bagging_freq=subsample_freq
    bagging_seed=bagging_fraction_seed bin_construct_sample_cnt=subsample_for_bin
    boost_from_average boosting=boost=boosting_type cat_l2 cat_smooth
    cegb_penalty_feature_coupled cegb_penalty_feature_lazy cegb_penalty_split cegb_tradeoff
    class_weight data_random_seed=data_seed data_sample_strategy deterministic
    device_type=device drop_rate=rate_drop drop_seed early_stopping_min_delta
    early_stopping_rounds=early_stopping_round=early_stopping=n_iter_no_change
    enable_bundle=bundle=is_enable_bundle extra_seed extra_trees=extra_tree fair_c
    feature_contri=fc=fp=feature_contrib=feature_penalty
    feature_fraction=sub_feature=colsample_bytree
    feature_fraction_bynode=colsample_bynode=sub_feature_bynode feature_fraction_seed
    feature_pre_filter force_col_wise force_row_wise forcedbins_filename
    forcedsplits_filename=fs=forced_splits=forced_splits_file=forced_splits_filename
    gpu_device_id gpu_device_id_list gpu_platform_id gpu_use_dp
    histogram_pool_size=hist_pool_size interaction_constraints
    is_enable_sparse=sparse=is_sparse=enable_sparse is_unbalance=unbalance=unbalanced_sets
    lambda_l1=reg_alpha=l1_regularization lambda_l2=lambda=reg_lambda=l2_regularization
    learning_rate=eta=shrinkage_rate linear_lambda linear_tree=linear_trees max_bin=max_bins
    max_bin_by_feature max_cat_threshold max_cat_to_onehot
    max_delta_step=max_leaf_output=max_tree_output max_depth max_drop
    metric=metrics=metric_types min_data_in_bin
    min_data_in_leaf=min_data=min_samples_leaf=min_child_samples=min_data_per_leaf
    min_data_per_group min_gain_to_split=min_split_gain
    min_sum_hessian_in_leaf=min_hessian=min_sum_hessian=min_child_weight=min_sum_hessian_per_leaf
    monotone_constraints=mc=monotonic_cst=monotone_constraint
    monotone_constraints_method=mc_method=monotone_constraining_method
    monotone_penalty=mc_penalty=ms_penalty=monotone_splits_penalty multi_error_top_k
    neg_bagging_fraction=neg_bagging=neg_sub_row=neg_subsample num_class=num_classes num_gpu
    num_grad_quant_bins num_leaves=max_leaf=num_leaf=max_leaves=max_leaf_nodes
    num_threads=n_jobs=nthread=nthreads=num_thread
    objective=app=loss=application=objective_type other_rate path_smooth poisson_max_delta_step
    pos_bagging_fraction=pos_bagging=pos_sub_row=pos_subsample quant_train_renew_leaf reg_sqrt
    rounds=num_iterations=n_iter=nrounds=max_iter=num_tree=num_round=num_trees=
    num_rounds=n_estimators=num_iteration=num_boost_round
    scale_pos_weight seed=random_seed=random_state sigmoid skip_drop stochastic_rounding
    top_rate tweedie_variance_power uniform_drop use_missing use_quantized_grad
    verbosity=verbose xgboost_dart_mode zero_as_missing
"""
_OBJECTIVE_ALIASES = """
    l2=regression=regression_l2=mean_squared_error=mse=l2_root=root_mean_squared_error=rmse
    l1=regression_l1=mean_absolute_error=mae mape=mean_absolute_percentage_error
    multiclass=softmax multiclassova=multiclass_ova=ova=ovr cross_entropy=xentropy
"""
_ROW_SAMPLING_NAMES = (
    "bagging_fraction",
    "bagging_freq",
    "pos_bagging_fraction",
    "neg_bagging_fraction",
)


def _derive_values(values: Mapping[str, Any]) -> dict[str, Any]:
    fractions = [values.get(name, 1) for name in _ROW_SAMPLING_NAMES if name != "bagging_freq"]
    derived: dict[str, Any] = {"samples_rows": any(fraction != 1 for fraction in fractions)}
    if values.get("boosting") == "goss":
        derived["data_sample_strategy"] = "goss"
    return derived


LIGHTGBM = ParameterTable(
    library="LightGBM",
    canonical_names=parse_aliases(_NAMES),
    unsupported=expand_aliases(
        {
            "config task data valid input_model output_model "
            "saved_feature_importance_type snapshot_freq two_round header save_binary "
            "precise_float_parser parser_config_file output_result convert_model "
            "convert_model_language refit_decay_rate": FILES_REASON,
            "label_column weight_column ignore_column categorical_feature categorical_features "
            "categorical_column cat_feature cat_column": COLUMNS_REASON,
            "group_column eval_at lambdarank_truncation_level lambdarank_norm "
            "label_gain lambdarank_position_bias_regularization objective_seed "
            "bagging_by_query": RANKING_REASON,
            "start_iteration_predict num_iteration_predict predict_raw_score "
            "predict_leaf_index predict_contrib predict_disable_shape_check "
            "pred_early_stop pred_early_stop_freq pred_early_stop_margin": PREDICTION_REASON,
            "metric_freq is_provide_training_metric first_metric_only": LOGGING_REASON,
            "num_machines local_listen_port time_out machine_list_filename machines "
            "pre_partition tree_learner top_k": "each fit runs on one machine",
        }
    ),
    allowed_values={},
    neutral_values=dict.fromkeys(_ROW_SAMPLING_NAMES, 1)
    | {"bagging_freq": 0, "scale_pos_weight": 1, "is_unbalance": False},
    derive_values=_derive_values,
    defaults={
        "boosting": "gbdt",
        "bagging_freq": 1,
        "data_sample_strategy": "bagging",
        "device_type": "cpu",
        "linear_tree": False,
        "use_quantized_grad": False,
        "monotone_constraints": None,
        "metric": None,
        "pos_bagging_fraction": 1,
        "neg_bagging_fraction": 1,
    },
    requirements=(
        require_early_stopping("metric early_stopping_rounds early_stopping_min_delta"),
        Requirement(
            ("early_stopping_rounds", "early_stopping_min_delta"),
            "boosting",
            lambda boosting: boosting != "dart",
            'a "boosting" other than dart',
        ),
        Requirement(
            ("bagging_fraction", "pos_bagging_fraction", "neg_bagging_fraction", "bagging_seed"),
            "bagging_freq",
            bool,
            'a "bagging_freq" (or "subsample_freq") above 0',
        ),
        Requirement(("bagging_freq",), "samples_rows", bool, 'a "bagging_fraction" below 1'),
        *(
            require_value("bagging_fraction", name, 1)
            for name in ("pos_bagging_fraction", "neg_bagging_fraction")
        ),
        require_value(" ".join(_ROW_SAMPLING_NAMES), "data_sample_strategy", "bagging"),
        require_value("top_rate other_rate", "data_sample_strategy", "goss"),
        require_value(
            "drop_rate max_drop skip_drop xgboost_dart_mode uniform_drop drop_seed",
            "boosting",
            "dart",
        ),
        require_value("linear_lambda", "linear_tree", True),
        require_value("extra_seed", "extra_trees", True),
        require_value(
            "num_grad_quant_bins quant_train_renew_leaf stochastic_rounding",
            "use_quantized_grad",
            True,
        ),
        Requirement(
            ("monotone_constraints_method", "monotone_penalty"),
            "monotone_constraints",
            bool,
            '"monotone_constraints"',
        ),
        require_value(
            "min_data_per_group max_cat_threshold cat_l2 cat_smooth max_cat_to_onehot",
            "categories",
            "native",
        ),
        require_value(
            "gpu_platform_id gpu_device_id gpu_device_id_list gpu_use_dp num_gpu",
            "device_type",
            "gpu",
            "cuda",
        ),
        require_value("pos_bagging_fraction neg_bagging_fraction", "objective", "binary"),
        require_value(
            "is_unbalance scale_pos_weight sigmoid", "objective", "binary", "multiclassova"
        ),
        require_value("class_weight", "task", "binary", "multiclass"),
        require_value("num_class", "task", "multiclass"),
        require_value("reg_sqrt", "objective", "l2", "l1", "fair", "quantile", "mape"),
        require_value("alpha", "objective", "huber", "quantile"),
        require_value("fair_c", "objective", "fair"),
        require_value("poisson_max_delta_step", "objective", "poisson"),
        require_value("tweedie_variance_power", "objective", "tweedie"),
        require_value("multi_error_top_k", "metric", "multi_error"),
        require_value("auc_mu_weights", "metric", "auc_mu"),
    ),
    objectives=expand_aliases(
        {
            "l2": Objective(),
            "l1 huber fair quantile": Objective(predicts_mean=False),
            "mape": Objective(predicts_mean=False, needs_raw_labels=True),
            "poisson gamma tweedie": Objective(link="log"),
            "binary": Objective(BINARY, "logit"),
            "cross_entropy": Objective((*BINARY, *REGRESSION), "logit", needs_raw_labels=True),
            "multiclass": Objective(MULTICLASS, "softmax"),
            "multiclassova": Objective(MULTICLASS, "one_vs_all"),
        }
    ),
    objective_aliases=parse_aliases(_OBJECTIVE_ALIASES),
    metrics=expand_aliases(
        {
            "l2 mse mean_squared_error regression regression_l2 rmse root_mean_squared_error "
            "l2_root l1 mae mean_absolute_error regression_l1": StoppingMetric(
                (*BINARY, *REGRESSION)
            ),
            "quantile huber fair": StoppingMetric(),
            "r2": StoppingMetric(greater_is_better=True),
            "mape mean_absolute_percentage_error": StoppingMetric(needs_raw_labels=True),
            "poisson gamma gamma_deviance tweedie": StoppingMetric(link="log"),
            "auc average_precision": StoppingMetric(BINARY, greater_is_better=True),
            "binary_logloss binary binary_error": StoppingMetric(BINARY),
            "cross_entropy xentropy kullback_leibler kldiv": StoppingMetric(
                (*BINARY, *REGRESSION), link="logit"
            ),
            "multi_logloss multiclass softmax multiclassova multiclass_ova ova ovr "
            "multi_error": StoppingMetric(MULTICLASS),
            "auc_mu": StoppingMetric(MULTICLASS, greater_is_better=True),
        }
    ),
)
