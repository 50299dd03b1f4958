# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: invoices
cases:
  - name: the fields come from the attached PDF
    file: invoice.eml
    expect:
      - answer.number == "2026-0412"
      - answer.date == "2026-03-03"
      - answer.total == 119.5
      - routes == ["books"]
