"""Run ablation studies and hyperparameter searches on the cached graph."""
