# foldloom's demo on raw events: which customers of a synthetic shop will not order next month?
name: demo
population: {table: orders, every: 1 month, start: 2024-04-01, active_within: 3 months}
key: [customer_id, as_of]
cutoff: as_of
horizon: 1 month
target: churned
label: {table: orders, stat: none}
metric: roc_auc

tables:
  customers: {path: customers.csv, link: customer_id}
  products: {path: products.csv}
  orders: {path: orders.csv, link: customer_id, lookup: {products: product_id}, time: ordered_at}
  visits: {path: visits.csv, link: customer_id, time: visited_at}
