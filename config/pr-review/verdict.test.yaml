# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: pr-notes
cases:
  - name: one serious finding blocks the change
    # The text stands for the whole group.
    text: |
      --- ANALYSIS 1 (from: security) ---
      orders.py:12: the query is built from the request, so it can be injected.

      --- ANALYSIS 2 (from: tests) ---
      No findings.

      --- ANALYSIS 3 (from: design) ---
      No findings.
    expect: text is startingwith("Request changes")
