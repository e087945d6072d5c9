# Synthetic data. Every kind of model. The aliases and misspelt keys in `params` are deliberate.
name: models
train: train.csv
test: rows.csv
key: id
target: claims
metric: rmse
derive: {hit_rate: hits / tries}
features:
  columns: {exclude: [note]}
  signal: {kind: columns, columns: [signal, tries], intermediate: true}
  sequence: {group: town, order: epoch, values: [signal], neighbours: 1}
  neighbour_labels: {group: town, order: epoch}
  leaves: {kind: model_features, output: leaves, columns: [signal, age], model: {rounds: 2, num_leaves: 3}}
models:
  lightgbm:
    rounds: 10
    num_leaves: 4
    learning_rate: 0.2
    params: {subsample: 0.5, reg_lambda: 20, eta: 0.5, num_leafs: 3, metric: l1}
  xgboost:
    rounds: 10
    max_depth: 2
    learning_rate: 0.2
    params: {eta: 0.5, lambda: 20, max_dept: 1}
  catboost: {rounds: 10, depth: 2, learning_rate: 0.2, params: {iterations: 5}}
  poisson: {kind: catboost, rounds: 10, depth: 2, target: none, params: {loss_function: Poisson}}
  extra_trees: {trees: 4, max_depth: 4}
  random_forest: {trees: 4, max_depth: 4}
  refined_forest: {trees: 4, max_depth: 3, rounds: 2}
  kernel_ridge: {rounds: 2, max_rows: 50}
  knn: {neighbours: 10}
  linear: {penalty: 10}
  mlp: {layers: [6], seeds: 2, epochs: 8}
  tabm: {layers: [6], seeds: 2, epochs: 6, numeric_embedding_size: 2}
  ridge: {kind: "sklearn.linear_model:Ridge", params: {alpha: 5}}
folds: {count: 2}
ensemble:
  calibrate: linear
  stacks:
    stack: {kind: linear, of: [extra_trees, random_forest], blocks: [signal], penalty: 5}
  weights:
    {lightgbm: 0.05, xgboost: 0.05, catboost: 0.05, poisson: 0.01, extra_trees: 0.05, random_forest: 0.05,
     refined_forest: 0.05, kernel_ridge: 0.05, knn: 0.05, linear: 0.25, mlp: 0.05, tabm: 0.05, ridge: 0.1, stack: 0.14}
  correct: [{kind: clusters, k: 4}, threshold]
