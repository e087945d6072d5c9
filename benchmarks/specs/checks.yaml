# How long CRAN takes to check an R package (Kuhn, in R's modeldata).
name: checks
key: rownames
target: check_time
metric: mae
