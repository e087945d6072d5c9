# Synthetic data. Every kind of block, with several cutoffs in a zone that has daylight saving.
name: blocks
train: train.csv
test: rows.csv
key: id
target: status
metric: average_precision
cutoff: as_of
horizon: 7 days
timezone: Europe/Berlin
derive:
  hit_rate: hits / tries
  is_high_rate: CASE WHEN hits / tries > 1 THEN 1 ELSE 0 END
  opened_hour: hour(opened)
tables:
  products: {path: products.csv}
  orders:
    path: orders.csv
    link: id
    lookup: {products: product}
    derive: {return_rate: returned / quantity, order_hour: hour(time)}
    time: time
    delay: 1 day
  returns: {path: orders.csv, link: id, where: returned / quantity > 0.6, time: time}
  balances: {path: balances.csv, link: id, time: time, known_at: recorded}
  accounts: {path: accounts.csv, link: account}
  fees: {path: fees.csv, link: account, static: true}
features:
  columns:
    calendar: true
    exclude: [note]
  expressions:
    kind: columns
    columns:
      - {ratio: tries / hits}
      - {is_undefined: "CASE WHEN hits / tries IS NULL THEN 1 ELSE 0 END"}
      - {is_large: "CASE WHEN tries / hits > 5 THEN 1 ELSE 0 END"}
      - {cutoff_hour: hour(as_of)}
      - {opened_weekday: dayofweek(opened)}
  aggregate:
    table: orders
    rows: [count, recency, history, mean_gap]
    columns: [amount, return_rate, order_hour]
    stats: [mean, last, trend, decayed_mean]
    half_life: 1 month
    windows: [2 days, 7 days, 1 month, 2 rows, all]
  returned: {kind: aggregate, table: returns, columns: [amount], stats: [sum], windows: [1 day, 1 month, all]}
  filtered:
    kind: aggregate
    table: orders
    where: quantity / returned > 1 AND hour(time) < 23
    columns: [{unit_price: amount / quantity}]
    stats: [count, max]
  restated: {kind: aggregate, table: balances, columns: [balance, statement], stats: [first, last], windows: [1 rows, all]}
  latest: {kind: ranked, table: balances, column: balance, count: 1}
  charged: {kind: aggregate, table: fees, columns: [fee], stats: [sum]}
  auto: {table: balances}
  pivot: {table: orders, column: category, rows: [count, recency], values: [amount], windows: [1 month]}
  ranked: {table: orders, column: category, by: amount, count: 2}
  join: {table: accounts}
  history: {table: orders, levels: [category], bins: [7 days, 1 month]}
  sequence: {group: town, values: [age], neighbours: 1, look_ahead: false}
  neighbour_labels: {group: town, scales: [3], look_ahead: false}
  screen: {reads: history, keep: 4, min_z: 0}
  numbers: {kind: columns, columns: [age, signal, income, credit], intermediate: true}
  pairs: {reads: numbers, keep: 3, min_z: 0}
  encode: {method: count, columns: [town, branch, usage, day_number]}
  shares: {kind: encode, method: share, columns: [plan]}
  target: {columns: [town, branch], stats: [mean, woe]}
  words: {columns: note}
  row_stats: {columns: [income, credit, hit_rate], stats: [mean, missing]}
  transform: {method: yeo_johnson, columns: [income, credit]}
  scaled: {kind: transform, columns: [day_number, epoch]}
  bins: {columns: [age, epoch], count: 4}
  pca: {columns: [age, income, credit], components: 2}
  centroid: {columns: [income, credit, annuity]}
  clusters: {columns: [age, signal], k: [3]}
  group_stats: {by: [town], columns: [income, day_number], stats: [mean, count]}
  interest_rate: {credit: credit, annuity: annuity, term: 24}
  auxiliary: {columns: [income], reads: numbers, folds: 2, model: {rounds: 3, num_leaves: 4}}
  model_features: {columns: [age, signal], model: {kind: linear, penalty: 10}}
  age_gap: {kind: "release_blocks:AgeGap", power: 2}
models:
  linear: {penalty: 30}
  lightgbm: {rounds: 12, num_leaves: 4, learning_rate: 0.2}
folds: {count: 2}
ensemble:
  calibrate: sigmoid
  weights: {linear: 0.7, lightgbm: 0.3}
