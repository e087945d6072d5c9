# Allstate Claims Severity: XGBoost and a network under a linear stack.
# The files are at https://www.kaggle.com/c/allstate-claims-severity; name their directory with --data.
name: allstate_linear_stack
train: train.csv.gz
key: id
target: loss
metric: mae

features:
  columns: {}

models:
  mlp: {target: log, shift: 200, layers: [192, 96, 48], batch_norm: true, epochs: 8}
  xgboost: {target: log, shift: 200, learning_rate: 0.08, max_depth: 5, colsample_bytree: 0.3, min_child_weight: 30}

ensemble:
  stacks:
    stack: {kind: linear}
