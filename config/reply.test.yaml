# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
agent: reply
cases:
  - name: the customer is told of the refund
    text: Order A-1042 was charged twice. I refunded the second charge, of 40 euros.
    payload: {customer: Ada}
    expect: '"Ada" in text'
    judge: The reply is polite and promises no date.
