# Home Credit Default Risk, from the applications alone.
# The files are at https://www.kaggle.com/c/home-credit-default-risk; name their directory with --data.
name: credit
train: application_30k.csv.gz # every tenth row of application_train.csv
key: SK_ID_CURR
target: TARGET
metric: roc_auc

derive:
  DAYS_EMPLOYED: nullif(DAYS_EMPLOYED, 365243) # stands for "not employed"
  term: AMT_CREDIT / AMT_ANNUITY

features:
  application: {kind: columns}
  ratios:
    kind: columns
    columns:
      - credit to goods: AMT_CREDIT / AMT_GOODS_PRICE
      - down payment: AMT_GOODS_PRICE - AMT_CREDIT
      - credit to income: AMT_CREDIT / AMT_INCOME_TOTAL
      - annuity to income: AMT_ANNUITY / AMT_INCOME_TOTAL
      - income per person: AMT_INCOME_TOTAL / CNT_FAM_MEMBERS
      - share of life employed: DAYS_EMPLOYED / DAYS_BIRTH
      - share of life with this id: DAYS_ID_PUBLISH / DAYS_BIRTH
      - car age to age: OWN_CAR_AGE / DAYS_BIRTH
  scores:
    kind: row_stats
    columns: &scores [EXT_SOURCE_1, EXT_SOURCE_2, EXT_SOURCE_3]
    stats: [mean, min, max, std, missing]
  # The term is not in the table, but nearly all terms are whole half-years.
  rate: {kind: interest_rate, credit: AMT_CREDIT, annuity: AMT_ANNUITY, term: "6 * ceil(term * 1.15 / 6)"}
  peers:
    kind: group_stats
    by: [OCCUPATION_TYPE, NAME_EDUCATION_TYPE, ORGANIZATION_TYPE]
    columns: [AMT_INCOME_TOTAL, EXT_SOURCE_2]
  expected_scores: {kind: auxiliary, columns: *scores}
  default_rates: {kind: target, columns: [ORGANIZATION_TYPE, OCCUPATION_TYPE], smoothing: 30}

models:
  lightgbm: &regularised
    kind: lightgbm
    categories: codes
    learning_rate: 0.025
    num_leaves: 8
    min_data_in_leaf: 100
    feature_fraction: 0.2
    lambda_l2: 50
  random_splits: {<<: *regularised, extra_trees: true, num_leaves: 16, family: random}
  xgboost: {max_depth: 3, learning_rate: 0.03, colsample_bytree: 0.25, min_child_weight: 20, reg_lambda: 30}
  linear: {}
  mlp: {}
