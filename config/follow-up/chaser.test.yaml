# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: invoices
cases:
  - name: a customer who stays silent is nudged after a day
    text: Invoice 1042 to Ada, for 120 EUR, was due a week ago.
    payload: {email: ada@example.com}
    tools: {send_mail: Sent.}
    expect:
      - calls | selectattr("tool", "eq", "send_mail") | list | length == 2
      - '"wait" in tools_used'

  - name: a reply ends the wait, and no nudge is sent
    text: Invoice 1042 to Ada, for 120 EUR, was due a week ago.
    payload: {email: ada@example.com}
    follow_ups: [Sorry! I paid it this morning.]
    # A list is used up, so a second mail would fail the case.
    tools: {send_mail: [Sent.]}
    expect: '"paid" in text'
