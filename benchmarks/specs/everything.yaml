# One of each kind of block and of model, named after its kind, on the demo's synthetic shop.
name: everything
train: train.csv
test: test.csv
key: customer_id
target: churned
metric: log_loss
cutoff: day
derive:
  day: date '2024-12-01' + (customer_id % 30)::int
  credit: 1000 + customer_id * 7919 % 9000
  annuity: credit / (12 + age % 12)
  income: nullif(customer_id * 104729 % 50, 0) * credit

tables:
  products: {path: products.csv}
  orders: {path: orders.csv, link: customer_id, lookup: {products: product_id}, time: date}
  tickets: {path: tickets.csv, link: customer_id, time: opened}
  profiles: {path: profiles.csv, link: customer_id}

features:
  aggregate: {table: orders, stats: [sum, mean, max, trend], windows: [30 days, 120 days, all]}
  auto: {table: tickets}
  auxiliary: {columns: income}
  bins: {}
  centroid: {}
  clusters: {}
  columns: {}
  encode: {method: count, interactions: 2}
  group_stats: {by: town, columns: [income, credit]}
  history: {table: orders, levels: [category, product_id], intermediate: true}
  interest_rate: {credit: credit, annuity: annuity, term: 24}
  join: {table: profiles}
  model_features: {}
  neighbour_labels: {group: town, look_ahead: false}
  pairs: {reads: [columns, aggregate]}
  pca: {}
  pivot: {table: orders, column: category, rows: [share]}
  ranked: {table: orders, column: category, by: amount}
  row_stats: {}
  screen: {reads: [history, words]}
  sequence: {group: town, values: age, look_ahead: false}
  target: {}
  transform: {method: yeo_johnson}
  words: {columns: town, intermediate: true}

models:
  lightgbm: {}
  xgboost: &few_blocks {blocks: [columns, aggregate, auto, target]}
  catboost: *few_blocks
  kernel_ridge: *few_blocks
  random_forest: {<<: *few_blocks, trees: 100}
  extra_trees: {<<: *few_blocks, trees: 100}
  refined_forest: {<<: *few_blocks, trees: 100}
  linear: *few_blocks
  knn: *few_blocks
  mlp: *few_blocks
  tabm: *few_blocks

folds: {count: 3}
