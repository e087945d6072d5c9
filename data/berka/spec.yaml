# A Czech bank's loans (Berka and Sochorova, PKDD'99): which will go into default?
# The tables are at https://github.com/jlacko/berka-dataset; name their directory with --data.
# order.csv is left out: it has no dates, and lists the loan's own repayments.
name: berka
train: {path: loan.csv, types: {date: date}, date_format: "%y%m%d"}
key: loan_id
target: status IN ('B', 'D')
metric: roc_auc
cutoff: date
# A loan's outcome takes years, which six years of loans cannot spare as a horizon. So these
# forward folds assume that the outcomes of all earlier loans are known.

tables:
  districts: {path: district.csv, types: {A12: number, A15: number}}
  account:
    path: account.csv
    link: account_id
    lookup: {districts: {district_id: A1}}
    types: {date: date}
    date_format: "%y%m%d"
  transactions:
    path: trans.csv
    link: account_id
    time: date
    types: {date: date, account: text}
    date_format: "%y%m%d"
  clients:
    path: client.csv
    derive: # the month of a woman's birth number is raised by 50
      birth_year: 1900 + birth_number // 10000
      female: birth_number // 100 % 100 > 50
  users: {path: disp.csv, link: account_id, lookup: {clients: client_id}, static: true}
  cards:
    path: card.csv
    parent: users
    link: disp_id
    time: issued
    types: {issued: date}
    date_format: "%y%m%d %H:%M:%S"
