"""One module per system under test, each with a `Driver` subclass of `harness.Peer`."""
