name: chaser
agent: chaser
queue: invoices
