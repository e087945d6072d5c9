# Whether a developer works remotely (Stack Overflow's 2017 survey, in R's modeldata).
name: remote
key: rownames
target: Remote
metric: roc_auc
