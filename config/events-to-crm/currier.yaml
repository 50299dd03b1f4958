# Takes CloudEvents from the topic exchange `events`, and opens a case in a CRM for each new ticket.
# Try the mapping with no broker:
#   currier queues try new-tickets ticket-created.json
broker: {url: "{{env:AMQP_URL}}"}
providers:
  default:
    base_url: "{{env:MODEL_URL}}"
    model: "{{env:MODEL}}"
    context_window: 32768
