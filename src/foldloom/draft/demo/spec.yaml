# foldloom's demo: which customers of a synthetic shop will leave?
name: demo
train: train.csv
test: test.csv
key: customer_id
target: churned
metric: log_loss
cutoff: 2025-01-01 # orders and tickets from this day on are never seen

tables:
  products: {path: products.csv}
  orders:
    path: orders.csv
    link: customer_id
    lookup: {products: product_id}
    time: date
  tickets: {path: tickets.csv, link: customer_id, time: opened}

features:
  customer: {kind: columns}
  spending:
    kind: aggregate
    table: orders
    rows: [count, recency]
    columns: [amount]
    stats: [sum, mean, max]
    windows: [120 days, all]
  baskets: {kind: pivot, table: orders, column: category, rows: share}
  complaints: {kind: pivot, table: tickets, column: topic, top: 5}
  town_churn: {kind: target, columns: town}

models:
  lightgbm: {num_leaves: 8}
  xgboost: {max_depth: 3}
  extra_trees: {min_samples_leaf: 5}
  net:
    kind: mlp
    blocks: [customer, spending, complaints]
