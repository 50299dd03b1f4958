//! Reading the envelope around a page, as a model would.

use serde_json::json;

use super::{Chat, Reply, answer, call};

pub struct Page<'a> {
    pub hide_id: &'a str,
    pub number: usize,
    pub count: usize,
    pub text: &'a str,
}

impl<'a> Page<'a> {
    pub fn find(message: &'a str) -> Option<Self> {
        let (hide_id, rest) = message.split_once("[HIDE id=")?.1.split_once(" page=")?;
        let (number, rest) = rest.split_once('/')?;
        let (count, rest) = rest.split_once(' ')?;
        let text = rest.splitn(3, '\n').nth(2)?.rsplit_once("\n[END page")?.0;
        Some(Self { hide_id, number: number.parse().ok()?, count: count.parse().ok()?, text })
    }

    #[track_caller]
    pub fn of(message: &'a str) -> Self {
        Self::find(message).unwrap_or_else(|| panic!("expected a page in:\n{message}"))
    }

    /// Asks for the next page, or answers after the last.
    pub fn read_on(&self) -> Reply {
        if self.number == self.count {
            return answer("Read.");
        }
        call("hide_next", json!({"hide_id": self.hide_id, "current_page": self.number}))
    }
}

/// Plays reflection mode: notes the first word of each page, and answers with all its notes.
pub fn take_notes(chat: &Chat) -> Reply {
    match Page::find(chat.newest()) {
        Some(page) => answer(page.text.split_whitespace().next().unwrap()),
        None if chat.newest().contains("hide_next") => call("hide_next", json!({})),
        None => {
            let notes = chat.newest().split("of the input:\n").skip(1);
            answer(&notes.filter_map(|note| note.lines().next()).collect::<Vec<_>>().join(" "))
        }
    }
}

/// One page of 100 bytes for each word, which starts it.
pub fn pages_of(words: &[&str]) -> String {
    words.iter().map(|word| format!("{:.<100}", format!("{word} "))).collect()
}
