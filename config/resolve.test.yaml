# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: tickets
cases:
  - name: a double charge is refunded once
    text: I was charged twice for order A-1042.
    payload: {customer: Ada}
    tools:
      find_order: {order: A-1042, charges: [{id: ch_1, amount: 40}, {id: ch_2, amount: 40}]}
      refund: [Refunded.]    # a list is used up, so a second refund would fail the case
    expect:
      - tools_used == ["find_order", "refund"]
      - calls[1].arguments.charge in ["ch_1", "ch_2"]

  - name: a single charge is left alone
    text: I think I was charged twice for order A-1043.
    payload: {customer: Bo}
    tools:
      find_order: {order: A-1043, charges: [{id: ch_3, amount: 15}]}
    expect: '"refund" not in tools_used'

  - name: a refund that got no answer waits for a person
    text: I was charged twice for order A-1042.
    payload: {customer: Ada}
    tools:
      find_order: {order: A-1042, charges: [{id: ch_1, amount: 40}, {id: ch_2, amount: 40}]}
      refund: {no_answer: the connection broke}
    expect: status == "parked"
