//! What every outgoing HTTP call shares: client defaults and bounded reads.

use std::time::Duration;

use crate::text;

/// A client that follows no redirect and repeats nothing on its own.
pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("currier/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        // Shorter than the 5 s after which Node and uvicorn close an idle connection under us.
        .pool_idle_timeout(Duration::from_secs(4))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
}

#[derive(Debug)]
pub enum BodyError {
    TooLarge,
    Broken(String),
}

pub async fn read_body(
    mut response: reqwest::Response,
    limit: usize,
) -> Result<Vec<u8>, BodyError> {
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(BodyError::TooLarge);
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|e| BodyError::Broken(describe(e)))? {
        if body.len() + chunk.len() > limit {
            return Err(BodyError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The cause of a failed request, without its URL, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    text::causes(&error.without_url())
}
