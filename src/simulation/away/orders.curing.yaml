name: orders
agent: clerk
queue: orders
max_attempts: 1
output: {queue: done}
