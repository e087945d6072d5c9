# Telstra Network Disruptions: how severe is each reported fault?
# The files are at https://www.kaggle.com/c/telstra-recruiting-network; name their directory with --data.
name: telstra
train: train.csv
test: test.csv
key: id
target: fault_severity
metric: log_loss

tables:
  events: {path: event_type.csv, link: id}
  logs:
    path: log_feature.csv
    link: id
    derive: {log_volume: ln(1 + volume), number: "split_part(log_feature, ' ', 2)::int"}
  resources: {path: resource_type.csv, link: id}
  severity: {path: severity_type.csv, link: id}

features:
  location:
    kind: columns
    columns: [location, {location number: "split_part(location, ' ', 2)::int"}]
  location_rows: {kind: encode, columns: location, method: count, over: train+test}
  severity: {kind: join, table: severity}
  event_count: {kind: aggregate, table: events}
  event_types: {kind: pivot, table: events, column: event_type, top: 20, rows: any}
  resource_types: {kind: pivot, table: resources, column: resource_type, rows: any}
  log_totals:
    kind: aggregate
    table: logs
    columns: [log_volume, volume, number]
    stats: [min, mean, max, std, sum]
  log_volumes: {kind: pivot, table: logs, column: log_feature, top: 60, rows: [], values: log_volume}
  loudest_logs: {kind: ranked, table: logs, column: log_feature, by: volume, count: 3}
  # The rows of severity_type.csv are in time order within each location.
  sequence:
    kind: sequence
    group: location
    order_table: severity
    reads: log_totals
    values: [logs.sum(log_volume), logs.max(log_volume)]
    neighbours: 1
  location_labels: {kind: target, columns: location, smoothing: 3}
  nearby_labels: {kind: neighbour_labels, group: location, order_table: severity, scales: [2, 10]}

models:
  net: {kind: mlp, seeds: 10, dropout: 0.35, weight_decay: 0.3, layers: [96, 48]}
  wide_net: {kind: mlp, layers: [256, 128], dropout: 0.4}
  deep_net: {kind: mlp, layers: [128, 128, 64], embedding_size: 2}
  lightgbm: {categories: codes}
  xgb: {kind: xgboost, max_delta_step: 1}
  forest: {kind: random_forest}
  extra_trees: {max_features: 0.3, min_samples_leaf: 2}
  refined_forest: {}
  refined_extra_trees: {kind: refined_forest, base: extra_trees, trees: 100}

ensemble:
  stacks:
    nearest: {kind: knn, of: [wide_net, xgb, extra_trees, refined_forest]}

folds: {count: 10}

submission: {id: id, predict_0: proba_0, predict_1: proba_1, predict_2: proba_2}
