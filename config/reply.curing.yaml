name: reply
agent: reply
queue: replies
output: {queue: outgoing}
