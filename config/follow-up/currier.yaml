# Chases an unpaid invoice: a child run drafts the mail, and a nudge follows after a day unless the
# customer has replied. docs/waits.md kills it on the way. Set MODEL_URL and MODEL, then:
#   currier serve
#   currier submit invoices --jsonl invoice.jsonl
#   currier submit invoices --jsonl reply.jsonl
providers:
  default:
    base_url: "{{env:MODEL_URL}}"
    model: "{{env:MODEL}}"
    context_window: 32768
