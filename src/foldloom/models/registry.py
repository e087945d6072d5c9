"""Import paths of the built-in model classes. A module is imported only when a spec uses it."""

MODELS = {
    "catboost": "foldloom.models.boosting.catboost:CatBoost",
    "extra_trees": "foldloom.models.forests.forest:ExtraTrees",
    "kernel_ridge": "foldloom.models.kernel:KernelRidge",
    "knn": "foldloom.models.knn:Neighbours",
    "lightgbm": "foldloom.models.boosting.lightgbm:LightGBM",
    "linear": "foldloom.models.linear:LinearModel",
    "mlp": "foldloom.models.neural.mlp:MLP",
    "random_forest": "foldloom.models.forests.forest:RandomForest",
    "refined_forest": "foldloom.models.forests.refined:RefinedForest",
    "tabm": "foldloom.models.neural.tabm:TabM",
    "xgboost": "foldloom.models.boosting.xgboost:XGBoost",
}

# Wraps a `kind: module:Class` that is not a subclass of `Model`.
ESTIMATOR_ADAPTER = "foldloom.models.sklearn_adapter:SklearnAdapter"
