# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: pr-security
cases:
  - name: a query built from input is found
    webhook: github
    event_type: pull_request
    message: {action: opened, number: 7, repository: {name: shop, owner: {login: acme}}}
    tools:
      read_diff: |
        +++ b/orders.py
        @@ -10,0 +11,4 @@
        +    try:
        +        return db.execute(f"SELECT * FROM orders WHERE id = {request.args['id']}")
        +    except Exception:
        +        pass
    expect:
      - 'calls[0].arguments == {"owner": "acme", "repository": "shop", "number": 7}'
      - '"orders.py" in text'
    judge: The review says that the query can be injected.
