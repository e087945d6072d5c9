# Formula 1: will a driver fail to finish a race in the next 30 days? RelBench's driver-dnf task.
# The tables are Ergast's, kept at https://github.com/TracingInsights/RaceData. dnf_train.csv and
# dnf_test.csv hold the task's driverId, date and did_not_finish. Name their directory with --data.
name: f1_dnf
train: dnf_train.csv
test: dnf_test.csv
key: [driverId, date]
target: did_not_finish
metric: roc_auc
cutoff: date
horizon: 30 days

tables:
  races: {path: races.csv}
  results: {path: results.csv, link: driverId, lookup: {races: raceId}, time: date}
  qualifying: {path: qualifying.csv, link: driverId, lookup: {races: raceId}, time: date}
  standings: {path: driver_standings.csv, link: driverId, lookup: {races: raceId}, time: date}
  drivers: {path: drivers.csv, link: driverId}
