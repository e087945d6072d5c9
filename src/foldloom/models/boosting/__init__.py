"""Gradient boosting with LightGBM, XGBoost and CatBoost."""
