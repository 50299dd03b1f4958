# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: questions
cases:
  - name: a fact that the agent lacks is left as a gap
    text: '{"category": "question", "urgent": false, "summary": "Ada asks where to enter a VAT number."}'
    payload: {customer: Ada}
    expect: '"[" in text'
    judge: The reply is kind, and invents no menu or setting.
