# The usual project, in which `charge` needs a person's approval.
definitions: [., "../project/*.curing.yaml", ../project/clerk.agent.md]
store: {min_free: 1}
drain_timeout: 1s
providers:
  default: {base_url: "http://model.invalid/v1", model: simulated, timeout: 3s}
queues:
  orders: {concurrency: 2}
  chats: {concurrency: 2}
  notes: {concurrency: 1}
