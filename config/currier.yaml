# A support desk in two stages: `resolve` looks into a ticket and may refund the order,
# then `reply` writes to the customer. `currier demo` runs it.
# Add `broker: {url: "{{env:AMQP_URL}}"}` to take the tickets from RabbitMQ.
# The folders beside this file are projects of their own.
definitions: ["*.agent.md", "*.curing.yaml", "*.skill.yaml", "*.test.yaml"]
providers:
  default:
    kind: openai
    base_url: "{{env:MODEL_URL}}"
    model: "{{env:MODEL}}"
    context_window: 32768
defaults:
  vars: {shop: Tanner & Twine}
queues:
  tickets: {concurrency: 8}
