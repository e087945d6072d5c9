"""The `Model` interface, the built-in models and the adapter for scikit-learn estimators."""
