# Home Credit Default Risk: will an applicant have trouble repaying?
# The files are at https://www.kaggle.com/c/home-credit-default-risk; name their directory with --data.
# To score the competition's test rows, add "test: application_test.csv".
name: home_credit
train: application_train.csv
key: SK_ID_CURR
target: TARGET
metric: roc_auc
cutoff: 0 # times are days before the application
derive:
  DAYS_EMPLOYED: nullif(DAYS_EMPLOYED, 365243) # stands for "not employed"

tables:
  bureau: {path: bureau.csv, link: SK_ID_CURR, time: DAYS_CREDIT}
  bureau_months:
    path: bureau_balance.csv
    parent: bureau
    link: SK_ID_BUREAU
    time: MONTHS_BALANCE * 30
    types: {STATUS: text}
  previous:
    path: previous_application.csv
    link: SK_ID_CURR
    time: DAYS_DECISION
  installments:
    path: installments_payments.csv
    link: SK_ID_CURR
    time: DAYS_INSTALMENT
    derive:
      days_late: greatest(DAYS_ENTRY_PAYMENT - DAYS_INSTALMENT, 0)
      paid_share: AMT_PAYMENT / nullif(AMT_INSTALMENT, 0)
  cash: {path: POS_CASH_balance.csv, link: SK_ID_CURR, time: MONTHS_BALANCE * 30}
  cards: {path: credit_card_balance.csv, link: SK_ID_CURR, time: MONTHS_BALANCE * 30}

features:
  application: {kind: columns}
  ratios:
    kind: columns
    columns:
      - term: AMT_CREDIT / AMT_ANNUITY
      - credit to goods: AMT_CREDIT / AMT_GOODS_PRICE
      - annuity to income: AMT_ANNUITY / AMT_INCOME_TOTAL
      - share of life employed: DAYS_EMPLOYED / DAYS_BIRTH
  scores:
    kind: row_stats
    columns: &scores [EXT_SOURCE_1, EXT_SOURCE_2, EXT_SOURCE_3]
    stats: [mean, min, max]
  expected_scores: {kind: auxiliary, columns: *scores}
  peers:
    kind: group_stats
    by: [OCCUPATION_TYPE, [CODE_GENDER, NAME_EDUCATION_TYPE]]
    columns: [AMT_INCOME_TOTAL, EXT_SOURCE_2]
  bureau:
    kind: aggregate
    table: bureau
    rows: [count, recency]
    columns:
      - AMT_CREDIT_SUM
      - AMT_CREDIT_SUM_DEBT
      - AMT_CREDIT_SUM_OVERDUE
      - DAYS_CREDIT_ENDDATE
      - debt share: AMT_CREDIT_SUM_DEBT / nullif(AMT_CREDIT_SUM, 0)
    windows: &years [180, 365, 730, 1095, 1825, all]
  bureau_status: {kind: pivot, table: bureau, column: CREDIT_ACTIVE, rows: [count, share]}
  bureau_types: {kind: pivot, table: bureau, column: CREDIT_TYPE, top: 6, rows: [count, share]}
  bureau_arrears:
    kind: aggregate
    table: bureau_months
    columns: [{behind: "STATUS IN ('1', '2', '3', '4', '5')"}]
    stats: [mean]
    roll_up: [mean, max]
  previous:
    kind: aggregate
    table: previous
    rows: [count, recency]
    columns:
      - AMT_ANNUITY
      - AMT_CREDIT
      - CNT_PAYMENT
      - granted share: AMT_CREDIT / nullif(AMT_APPLICATION, 0)
    windows: [365, 1095, all]
  usual_rate:
    kind: interest_rate
    reads: previous
    credit: previous.mean(AMT_CREDIT)
    annuity: previous.mean(AMT_ANNUITY)
    term: previous.mean(CNT_PAYMENT)
  previous_outcomes:
    kind: pivot
    table: previous
    column: NAME_CONTRACT_STATUS
    rows: [count, share]
  installments:
    kind: aggregate
    table: installments
    columns: [days_late, paid_share, AMT_PAYMENT]
    windows: *years
  late_installments:
    kind: aggregate
    table: installments
    where: days_late > 0
    rows: [count, recency]
    columns: [days_late]
    stats: [mean]
    windows: [365, all]
  cash: {kind: aggregate, table: cash, columns: [SK_DPD, CNT_INSTALMENT_FUTURE], windows: [365, all]}
  cards:
    kind: aggregate
    table: cards
    columns: [SK_DPD, {limit used: "AMT_BALANCE / nullif(AMT_CREDIT_LIMIT_ACTUAL, 0)"}]
    windows: [365, all]

  # These did not help in the write-up that this recipe follows, so one model alone takes them.
  counts:
    kind: encode
    method: count
    columns: [OCCUPATION_TYPE, NAME_EDUCATION_TYPE, NAME_FAMILY_STATUS, CODE_GENDER]
    interactions: 4
    intermediate: true
  evidence:
    kind: target
    columns: [OCCUPATION_TYPE, NAME_EDUCATION_TYPE, NAME_FAMILY_STATUS, CODE_GENDER]
    interactions: 2
    stats: [mean, woe]
    smoothing: 30
    intermediate: true
  clusters: {kind: clusters, columns: *scores, k: [3, 5, 9, 15, 30, 40], intermediate: true}
  bins: {kind: bins, columns: [DAYS_BIRTH, AMT_CREDIT], intermediate: true}
  leaves:
    kind: model_features
    output: leaves
    model: {kind: lightgbm, rounds: 10, num_leaves: 8}
    intermediate: true
  ridge: {kind: model_features, model: {kind: linear, penalty: 1000}, intermediate: true}

models:
  lightgbm: &regularised
    kind: lightgbm
    categories: codes
    learning_rate: 0.025
    num_leaves: 12
    feature_fraction: 0.15
    lambda_l2: 50
  with_encodings:
    <<: *regularised
    blocks: [application, ratios, scores, counts, evidence, clusters, bins, leaves, ridge]
  linear: {}
