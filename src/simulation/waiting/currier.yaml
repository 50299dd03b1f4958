store: {min_free: 1}
retention: {runs: 7h, hides: 14h, dedup: 14h}
providers:
  default: {base_url: "http://model.invalid/v1", model: simulated}
queues:
  orders: {concurrency: 1}
  agent.clerk: {concurrency: 1}
