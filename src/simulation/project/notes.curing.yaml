name: notes
agent: clerk
queue: notes
collect_size: 2
collect_timeout_seconds: 15
output: {queue: done}
