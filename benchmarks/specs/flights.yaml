# nycflights13 (US Bureau of Transportation Statistics): will a flight land over 15 minutes late?
name: flights
key: id
target: late
metric: roc_auc
tables:
  planes: {link: tailnum}
  airports: {link: {faa: dest}}
  weather: {link: [origin, time_hour]}
