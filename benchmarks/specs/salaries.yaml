# The Lahman baseball database (SABR): a player's log salary, from the seasons before.
name: salaries
key: [playerID, yearID]
target: log_salary
metric: rmse
cutoff: yearID
tables:
  people: {link: playerID}
  batting: {link: playerID, time: yearID}
  pitching: {link: playerID, time: yearID}
  all_stars: {link: playerID, time: yearID}
  awards: {link: playerID, time: yearID}
