# `make demo` runs this file: it learns which loans go bad, then scores them and says why.
name: loans
model: ../demo/models/loans

train:
  data: ../data/loans.csv
  label: Status
  id: loan

score:
  data: ../data/loans.csv
  out: ../demo/loan-scores
  reasons: 3
