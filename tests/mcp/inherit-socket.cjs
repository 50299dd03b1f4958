// The reference server listens on every interface, and has no setting against that. Loaded ahead
// of it, this gives it the loopback socket that the test passes as standard input.
const { Server } = require('node:net');

const { listen } = Server.prototype;
Server.prototype.listen = function (_port, onListening) {
  return listen.call(this, { fd: 0 }, onListening);
};
