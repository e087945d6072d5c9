"""XGBoost's parameters, objectives and metrics."""

from foldloom.models.params.table import (
    BINARY,
    COLUMNS_REASON,
    LOGGING_REASON,
    MULTICLASS,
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
    base_score booster colsample_bylevel colsample_bynode colsample_bytree device
    early_stopping_rounds gamma=min_split_loss grow_policy huber_slope interaction_constraints
    learning_rate=eta max_bin max_cached_hist_node max_cat_threshold max_cat_to_onehot
    max_delta_step max_depth max_leaves metric=eval_metric min_child_weight monotone_constraints
    multi_strategy normalize_type nthread=n_jobs num_class num_parallel_tree objective one_drop
    quantile_alpha rate_drop reg_alpha=alpha reg_lambda=lambda rounds=n_estimators=num_boost_round
    sample_type sampling_method scale_pos_weight seed=random_state seed_per_iteration skip_drop
    subsample tree_method tweedie_variance_power validate_parameters verbosity
"""

XGBOOST = ParameterTable(
    library="XGBoost",
    canonical_names=parse_aliases(_NAMES),
    unsupported=expand_aliases(
        {
            "enable_categorical feature_types feature_weights missing": COLUMNS_REASON,
            "aft_loss_distribution aft_loss_distribution_scale lambdarank_pair_method "
            "lambdarank_num_pair_per_sample lambdarank_unbiased ndcg_exp_gain": RANKING_REASON,
            "disable_default_eval_metric": LOGGING_REASON,
            "process_type refresh_leaf updater": 'each fit grows new trees; set "tree_method"',
            "feature_selector top_k": 'it is for gblinear; use a model of kind "linear"',
        }
    ),
    allowed_values={"booster": ("gbtree", "dart")},
    neutral_values={"scale_pos_weight": 1, "sampling_method": "uniform", "max_leaves": 0},
    defaults={"booster": "gbtree", "tree_method": "hist"},
    requirements=(
        require_early_stopping("metric early_stopping_rounds"),
        require_value("sample_type normalize_type rate_drop one_drop skip_drop", "booster", "dart"),
        require_value(
            "max_bin max_leaves grow_policy max_cached_hist_node",
            "tree_method",
            "hist",
            "approx",
            "auto",
        ),
        Requirement(
            ("sampling_method",),
            "subsample",
            lambda fraction: fraction != 1,
            'a "subsample" below 1',
        ),
        require_value("max_cat_threshold max_cat_to_onehot", "categories", "native"),
        require_value("scale_pos_weight", "task", "binary"),
        require_value("base_score", "task", "binary", "multiclass"),  # regression is standardised
        require_value("num_class multi_strategy", "task", "multiclass"),
        require_value("huber_slope", "objective", "reg:pseudohubererror"),
        require_value("quantile_alpha", "objective", "reg:quantileerror"),
        require_value("tweedie_variance_power", "objective", "reg:tweedie"),
    ),
    objectives=expand_aliases(
        {
            "reg:squarederror": Objective(),
            "reg:absoluteerror reg:pseudohubererror reg:quantileerror": Objective(
                predicts_mean=False
            ),
            "reg:squaredlogerror": Objective(predicts_mean=False, needs_raw_labels=True),
            "count:poisson reg:gamma reg:tweedie": Objective(link="log"),
            "reg:logistic": Objective((*BINARY, *REGRESSION), "logit", needs_raw_labels=True),
            "binary:logistic": Objective(BINARY, "logit"),
            "multi:softprob": Objective(MULTICLASS, "softmax"),
        }
    ),
    # Each pair minimises one loss, but only the first of a pair predicts probabilities.
    objective_aliases=parse_aliases(
        "binary:logistic=binary:logitraw multi:softprob=multi:softmax reg:squarederror=reg:linear"
    ),
    metrics=expand_aliases(
        {
            "rmse mae": StoppingMetric((*BINARY, *REGRESSION)),
            "mphe quantile": StoppingMetric(),
            "mape rmsle": StoppingMetric(needs_raw_labels=True),
            "poisson-nloglik gamma-nloglik gamma-deviance tweedie-nloglik": StoppingMetric(
                link="log"
            ),
            "logloss": StoppingMetric((*BINARY, *REGRESSION), link="logit"),
            "error": StoppingMetric(BINARY),
            "auc aucpr": StoppingMetric((*BINARY, *MULTICLASS), greater_is_better=True),
            "mlogloss merror": StoppingMetric(MULTICLASS),
        }
    ),
)
