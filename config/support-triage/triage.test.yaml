# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: tickets
cases:
  - name: an outage is tracked and pages someone
    text: Checkout has been down since 09:10 and nobody can pay us.
    payload: {customer: Acme}
    expect:
      - answer.category == "bug"
      - routes == ["tracker", "page", "record"]

  - name: a question gets a draft
    text: How do I put our VAT number on an invoice?
    payload: {customer: Ada}
    expect: routes == ["draft", "record"]

  - name: spam wakes nobody
    text: URGENT!!! Cheap pills, today only.
    payload: {customer: unknown}
    expect:
      - answer.category == "spam"
      - '"page" not in routes'
