# Melbourne Datathon 2017: will a patient buy a diabetes drug in 2016?
# The organisers gave the pharmacy data to entrants only. synthetic.py writes synthetic files in the
# same layout. Name the directory that holds Transactions/ and Lookups/ with --data.
name: datathon
train: {path: Lookups/patients.txt, where: Patient_ID < 279201}
test: {path: Lookups/patients.txt, where: Patient_ID >= 279201}
key: Patient_ID
target: buys_diabetes_drug
metric: roc_auc
cutoff: 2016-01-01
horizon: 1 year

label: {table: transactions, where: ChronicIllness = 'Diabetes', complete_until: 2017-01-01}
shift: {by: 1 year, entities: train+test, constant: [gender, year_of_birth]}

tables:
  drugs:
    path: Lookups/Drug_LookUp.txt
    columns: [MasterProductID, ATCLevel1Code, ATCLevel2Code, ATCLevel3Code, ATCLevel4Code]
  illnesses: {path: Lookups/ChronicIllness_LookUp.txt, columns: [MasterProductID, ChronicIllness]}
  transactions:
    path: Transactions/patients_*.txt
    columns: [Patient_ID, Drug_ID, Dispense_Week]
    link: Patient_ID
    lookup:
      drugs: {Drug_ID: MasterProductID}
      illnesses: {Drug_ID: MasterProductID}
    time: Dispense_Week

features:
  patient: {kind: columns, columns: [gender, year_of_birth]}
  history:
    kind: history
    table: transactions
    levels: [ATCLevel1Code, ATCLevel2Code, ATCLevel3Code, ATCLevel4Code]
    codes: test

models:
  xgboost: {rounds: 400, max_depth: 8, colsample_bytree: 0.3, max_bin: 64}

# One fit that is scored on the shifted rows, and one on all rows. That score is optimistic; for an
# honest one at five times the cost, delete this line.
folds: {kind: shifted}
