# Every timeout is the default one.
store: {min_free: 1}
providers:
  default: {base_url: "http://model.invalid/v1", model: simulated}
queues:
  orders: {concurrency: 32}
