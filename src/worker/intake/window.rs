//! How many messages to ask a queue for at once. They wait in memory, so large ones come few at a time.

use super::admission::PORTION_BYTES;
use crate::broker::Inbound;
use crate::data::limits::Limits;

pub struct Window {
    most_messages: usize,
    most_bytes: usize,
    /// The largest recent message's size. Before the first, the largest that there could be.
    largest: usize,
    has_seen_any: bool,
}

impl Window {
    pub fn new(most_messages: usize, limits: &Limits) -> Self {
        let most_bytes = limits.in_flight_bytes / 2;
        Self { most_messages, most_bytes, largest: limits.item_bytes, has_seen_any: false }
    }

    /// Moves by powers of two, since each change costs the broker's consumer a new subscription.
    pub fn size(&self) -> usize {
        let fitting = (self.most_bytes / self.largest.max(1)).max(1);
        (1 << fitting.ilog2()).min(self.most_messages)
    }

    pub fn note(&mut self, deliveries: &[Inbound]) {
        let seen = deliveries.iter().map(|inbound| inbound.body.len()).max().unwrap_or_default();
        let remembered = if self.has_seen_any { self.largest - self.largest / 8 } else { 0 };
        self.largest = seen.max(remembered);
        self.has_seen_any = true;
        // One portion arrives while another is committed. More would only wait.
        self.most_bytes = self.most_bytes.min(2 * PORTION_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_for_small_messages_and_narrows_at_once_for_a_large_one() {
        let limits = Limits { item_bytes: 1000, in_flight_bytes: 8000, ..Limits::default() };
        let mut window = Window::new(256, &limits);
        let mut sizes = vec![window.size()];
        for bytes in [10, 9000, 10] {
            window.note(&[Inbound::stored(vec![0; bytes], Vec::new())]);
            sizes.push(window.size());
        }
        for _ in 0..60 {
            window.note(&[Inbound::stored(vec![0; 10], Vec::new())]);
        }

        assert_eq!(sizes, [4, 256, 1, 1]);
        assert_eq!(window.size(), 256);
    }

    #[test]
    fn no_more_than_two_portions_are_fetched_ahead() {
        let mut window = Window::new(256, &Limits::default());
        window.note(&[Inbound::stored(vec![0; PORTION_BYTES / 8], Vec::new())]);
        assert_eq!(window.size(), 16);
    }
}
