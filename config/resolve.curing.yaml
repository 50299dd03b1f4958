name: resolve
agent: resolve
queue: tickets
output: {queue: replies}
