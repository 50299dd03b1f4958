# `currier test --offline` plays the replies in the .jsonl file beside this one, which were scripted.
# `currier test --record` replaces them with those of your model.
queue: new-tickets
cases:
  - name: a customer who cannot work gets priority 1
    message_file: ticket-created.json
    routing_key: ticket.created
    expect:
      - answer.priority == 1
      - routes == ["crm"]

  - name: other events open no case
    message: {specversion: "1.0", type: ticket.closed, source: /desk, id: "1044"}
    routing_key: ticket.closed
    expect: status == "filtered"
