name: orders
agent: clerk
queue: orders
output: [{queue: done}, {queue: notes}]
