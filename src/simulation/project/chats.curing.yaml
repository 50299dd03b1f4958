name: chats
agent: clerk
queue: chats
output: {queue: done}
