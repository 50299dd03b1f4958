# No harness is launched and no checkout is made, so these try the goal's loop and the routes.
queue: issues
cases:
  - name: a fix that passes on the second try is sent as a patch
    text: add() subtracts
    harness: [Make add() add, "Make add() add, for negative numbers too"]
    goal: [{missing: test_negative fails}, met]
    changed_files: [calc.py]
    expect:
      - '"negative" in text'
      - routes == ["patch", "message"]

  - name: with no change, nothing is sent
    text: add() is slow
    harness: Nothing needed changing.
    goal: met
    expect: routes == []
