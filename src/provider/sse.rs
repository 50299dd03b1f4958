//! Server-sent events, from bytes that arrive in any pieces.
//!
//! No line is an error: gateways add fields of their own, and the standard says to skip them.

#[derive(Default)]
pub struct Event {
    pub is_error: bool,
    pub data: Vec<u8>,
}

#[derive(Default)]
pub struct Decoder {
    line: Vec<u8>,
    event: Event,
    follows_return: bool,
}

impl Decoder {
    /// The events that these bytes complete.
    pub fn feed<'a>(&'a mut self, bytes: &'a [u8]) -> impl Iterator<Item = Event> + 'a {
        bytes.iter().filter_map(|&byte| {
            let follows_return = std::mem::replace(&mut self.follows_return, byte == b'\r');
            match byte {
                b'\n' if follows_return => {}
                b'\n' | b'\r' => return self.end_line(),
                _ => self.line.push(byte),
            }
            None
        })
    }

    fn end_line(&mut self) -> Option<Event> {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        let ended = line.is_empty().then(|| std::mem::take(&mut self.event));
        if let Some(name) = line.strip_prefix(b"event:") {
            self.event.is_error = name.trim_ascii() == b"error";
        }
        // Some gateways wrap a keep-alive comment as data.
        if let Some(data) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii)
            && !data.starts_with(b":")
        {
            self.event.data.extend_from_slice(data);
        }
        self.line.clear();
        ended.filter(|event| event.is_error || !event.data.is_empty())
    }
}
