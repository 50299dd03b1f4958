name: invoice
agent: invoice
queue: invoices
# With a `broker`, a mail gateway can publish each message as it is, as `message/rfc822`.
item: {}
output:
  name: books
  url: "{{env:BOOKS_URL}}/bills"
  headers: {Authorization: "Bearer {{env:BOOKS_TOKEN}}"}
  body:
    supplier: "{{ answer.supplier }}"
    number: "{{ answer.number }}"
    date: "{{ answer.date }}"
    currency: "{{ answer.currency }}"
    total: "{{ answer.total }}"
