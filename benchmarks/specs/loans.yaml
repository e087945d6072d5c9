# Whether a Lending Club loan went bad (LendingClub's public statistics, from R's modeldata).
name: loans
key: rownames
target: Class
metric: roc_auc
