name: orders
agent: clerk
queue: orders
not_before: "{{ payload.due | default('') }}"
output:
  - {queue: done}
  - {queue: later, after: 10h, when: "text == 'follow up'"}
