# Allstate Claims Severity: a three-level stack of every model family, with both corrections.
# linear_stack.yaml is a much quicker two-model version.
# The files are at https://www.kaggle.com/c/allstate-claims-severity; name their directory with --data.
name: allstate
train: train.csv.gz
key: id
target: loss
metric: mae

features:
  raw: {kind: columns}
  lexical: {kind: encode, method: lexical, columns: [cat100, cat101, cat107, cat114, cat115]}
  binary: {kind: encode, method: binary}
  shares: {kind: encode, method: share, intermediate: true}
  kinetic: {kind: row_stats, reads: shares, stats: [sum_of_squares, min]}
  pairs:
    kind: encode
    method: label
    columns: [cat80, cat79, cat12, cat81, cat87, cat57, cat101, cat1]
    interactions: 2
  numbers: {kind: transform, method: yeo_johnson, min_skew: 0.25}
  number_summary: {kind: row_stats, stats: [min, mean, median, max, std]}
  centre: {kind: centroid, reads: binary}
  components: {kind: pca, reads: [binary, numbers], components: 12}
  level_means: {kind: target, target: log, shift: 200, smoothing: 30}
  level_summary: {kind: row_stats, reads: level_means, stats: [min, mean, max, std]}
  level_spread:
    kind: target
    min_levels: 15
    stats: [min, max, std, share_mean]
    target: log
    shift: 200

models:
  tabm: {target: log, shift: 200, epochs: 10, blocks: [raw]}
  mlp:
    target: log
    shift: 200
    layers: [192, 96, 48]
    batch_norm: true
    epochs: 8
    blocks: [raw, level_summary]
  xgboost:
    target: log
    shift: 200
    learning_rate: 0.04
    max_depth: 5
    colsample_bytree: 0.25
    min_child_weight: 30
    blocks: [raw, pairs, level_summary, kinetic, number_summary]
  lightgbm:
    target: root
    feature_fraction: 0.2
    robust_width: 1.0
    num_leaves: 24
    categories: codes
    blocks: [level_means, level_summary, level_spread, numbers]
  plain_lightgbm: {kind: lightgbm, feature_fraction: 0.3, robust_width: 1.0, categories: codes, blocks: [raw]}
  extra_trees: {target: log, shift: 200, trees: 40, max_features: 0.2, blocks: [raw, lexical, level_summary]}
  random_forest: {target: log, shift: 200, trees: 40, blocks: [level_means, level_summary, numbers]}
  knn: {target: log, shift: 200, neighbours: 50, blocks: [components, level_summary, centre]}
  svr: {kind: linear, method: svr, target: log, shift: 200, blocks: [raw]}
  ols: {kind: linear, method: ols, target: root, blocks: [level_means, numbers]}
  bayesian_ridge: {kind: linear, method: bayesian_ridge, target: log, shift: 200, blocks: [binary, numbers]}
  elastic_net: {kind: linear, method: elastic_net, target: log, shift: 200, blocks: [level_means, numbers]}

ensemble:
  stacks:
    linear_stack: {kind: linear}
    boosted_stack: {kind: lightgbm, target: log, shift: 200, num_leaves: 8, blocks: [components], select: {keep: 6}}
    net_stack: {kind: mlp, layers: [32], dropout: 0, select: {keep: 6}}
    top: {kind: linear, of: [linear_stack, boosted_stack, net_stack, tabm, xgboost, lightgbm]}
  correct:
    - {kind: clusters, above: 10000, max_add: 20000}
    - {kind: threshold, max_add: 1400}
