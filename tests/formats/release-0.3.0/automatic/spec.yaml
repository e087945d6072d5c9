# Synthetic data. Automatic features, one cutoff just after a change of clocks, and times with a zone.
name: automatic
train: train.csv
test: rows.csv
key: id
target: grade
metric: log_loss
cutoff: 2024-03-11
timezone: America/New_York
tables:
  orders: {path: orders.csv, link: id, time: time}
  visits: {path: visits.csv, link: id, time: day, delay: 1 day}
models:
  linear: {penalty: 30}
  extra_trees: {trees: 4, max_depth: 4}
  catboost: {rounds: 15, depth: 2, learning_rate: 0.3}
folds: {count: 2}
ensemble:
  calibrate: temperature
  weights: {linear: 0.65, extra_trees: 0.05, catboost: 0.3}
