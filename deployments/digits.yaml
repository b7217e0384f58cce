# `make demo` runs this file too: it learns to read 8x8 images of digits, then scores them.
name: digits
model: ../demo/models/digits

train:
  data: ../data/digits.csv
  label: digit
  id: image

score:
  data: ../data/digits.csv
  out: ../demo/scores
  keep: digit
