//! SHA-256 digests, as lower-case hex.

use ring::digest::{Context, SHA256};
use ring::hmac;

use crate::data::number;

pub struct Hasher(Context);

impl Hasher {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }

    /// The digest's first 128 bits.
    pub fn finish_as_number(self) -> u128 {
        self.0.finish().as_ref().first_chunk().copied().map_or(0, u128::from_be_bytes)
    }
}

pub fn of(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&SHA256, bytes))
}

/// Enough of a digest to tell it from a project's others.
pub fn short(digest: &str) -> &str {
    crate::data::text::head(digest, 12)
}

/// The order of an object's keys makes no difference, and neither does `1.50` for `1.5`.
pub fn of_json(mut value: serde_json::Value) -> String {
    value.sort_all_objects();
    number::respell(&mut value, &mut number::usual);
    of(value.to_string().as_bytes())
}

/// HMAC-SHA256.
pub fn sign(secret: &str, bytes: &[u8]) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), bytes))
}
