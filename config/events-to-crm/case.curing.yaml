name: case
agent: case
queue: new-tickets
bind: [{exchange: events, key: "ticket.#"}]
item:
  when: body.type == "ticket.created"
  id: "{{ body.source }}:{{ body.id }}"
  text: "{{ body.data.description }}"
  payload: {org: "{{ body.data.org }}", seats: "{{ body.data.seats }}"}
output:
  name: crm
  url: "{{env:CRM_URL}}/cases"
  headers: {Authorization: "Bearer {{env:CRM_TOKEN}}"}
  body:
    external_id: "{{ item_id }}"
    account: {name: "{{ payload.org }}", seats: "{{ payload.seats }}"}
    case: {subject: "{{ answer.subject }}", priority: "{{ answer.priority }}", tags: "{{ answer.tags }}"}
    notify_customer: false
