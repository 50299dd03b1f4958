# Reads each e-mail on the queue `invoices` with its attachments, and books the invoice in it.
# Try it on the sample message. A provider that takes no PDF needs pdftotext, from poppler-utils.
#   currier run invoice invoice.eml         prints the fields
#   currier submit invoices invoice.eml     has `currier serve` book them
providers:
  default:
    base_url: "{{env:MODEL_URL}}"
    model: "{{env:MODEL}}"
    context_window: 32768
