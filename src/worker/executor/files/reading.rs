//! Reading a text with its files. All that is text, or is made so, goes into one hide, which is then
//! read or paged like any other. The rest is shown as it is, or is accounted for.

use super::obstacles::Obstacle;
use super::sight::Room;
use super::{Halt, Result, missing};
use crate::config::OnUnreadable;
use crate::data::file::{File, FileRef, Load, MOST_FILES, ReadAs};
use crate::data::media::{self, Medium};
use crate::run::paging::{Passage, Sizes};
use crate::run::{BYTES_PER_TOKEN, Failure, Read, Reason, wording};
use crate::telemetry::logs::run_log;
use crate::worker::executor::driver::Driver;
use crate::worker::executor::reads::unresolved;
use crate::worker::hides::{Identity, Nature, Piece};

/// Of e-mails within e-mails.
const DEEPEST: usize = 8;

/// One file of the passage.
struct Section {
    file: File,
    identity: Identity,
    heading: String,
    /// `None` until it is known how the file is read.
    body: Option<Piece>,
}

/// A file that has yet to be looked at.
struct Pending {
    file: FileRef,
    /// The number of the e-mail that holds it.
    parent: Option<usize>,
    depth: usize,
}

impl Driver<'_> {
    pub(in crate::worker::executor) async fn read_with_files(
        &mut self,
        read: &Read,
    ) -> Result<Passage> {
        let hides = &self.executor.hides;
        let mut files = read.files.clone();
        let mut pieces = Vec::new();
        if let Some(id) = &read.hide_id {
            match hides.nature(id).await? {
                Nature::Missing => return Err(Halt::Failed(unresolved(id))),
                Nature::Text => pieces.push(Piece::Hide(id.clone())),
                Nature::File => files.insert(0, FileRef::of_hide(id)),
            }
        }
        let mut sections = self.sections_of(files, read.is_from_tool).await?;
        let mut room = Room { tokens: read.file_tokens, taken: Load::default() };
        // Images have the first claim on the window, since a PDF can still go as text.
        let (images, others): (Vec<_>, Vec<_>) =
            sections.iter_mut().partition(|section| section.file.medium() == Some(Medium::Image));
        for section in images.into_iter().chain(others).filter(|section| section.body.is_none()) {
            let body = self.open(&mut section.file, &section.identity, &mut room).await;
            section.body = Some(self.unless_skipped(&mut section.file, body)?);
        }
        let mut files = Vec::new();
        for Section { file, heading, body, .. } in sections {
            let gap = if pieces.is_empty() { "" } else { "\n\n" };
            pieces.push(Piece::Text(format!("{gap}{heading}")));
            pieces.extend(body);
            files.push(file);
        }
        let joined_id = hides.join("input", pieces).await?.map_err(|cause| {
            Halt::Failed(Failure::new(Reason::TooLarge, format!("with its files' text, {cause}")))
        })?;
        let is_shown = !self.writer.state.is_on_harness();
        let taken = if is_shown { (room.taken.tokens * BYTES_PER_TOKEN) as u64 } else { 0 };
        let whole_up_to = read.sizes.whole_up_to.saturating_sub(taken).max(read.sizes.page_bytes);
        let passage = hides.read_text(&joined_id, Sizes { whole_up_to, ..read.sizes }).await?;
        Ok(Passage { files, joined_id: Some(joined_id), ..passage })
    }

    /// The files in their order, each e-mail unpacked and followed by its attachments.
    async fn sections_of(
        &mut self,
        files: Vec<FileRef>,
        is_from_tool: bool,
    ) -> Result<Vec<Section>> {
        let outermost = |file| Pending { file, parent: None, depth: 0 };
        let mut pending: Vec<_> = files.into_iter().rev().map(outermost).collect();
        let mut sections: Vec<Section> = Vec::new();
        while let Some(Pending { file: named, parent, depth }) = pending.pop() {
            let identity = self.executor.hides.identify(&named, None).await?;
            let identity = identity.ok_or_else(|| missing(&named.name, &named.hide_id))?;
            let mut file = File {
                name: named.name,
                hide_id: named.hide_id,
                media_type: identity.media_type.clone(),
                bytes: identity.size,
                is_attachment: parent.is_some(),
                is_inline: named.is_inline,
                is_from_tool,
                ..File::default()
            };
            let number = sections.len() + 1;
            let is_same = |earlier: &Section| {
                earlier.file.hide_id == file.hide_id && earlier.file.media_type == file.media_type
            };
            let mut body = None;
            if let Some(earlier) = sections.iter().position(is_same) {
                file.read_as = ReadAs::Repeat;
                body = Some(Piece::Text(wording::same_file(earlier + 1)));
            } else if file.media_type == media::MAIL {
                let spare = MOST_FILES.saturating_sub(number + pending.len());
                let unpacked = self.open_mail(&file, depth, spare).await.map(|(text, attached)| {
                    let inner = |file| Pending { file, parent: Some(number), depth: depth + 1 };
                    pending.extend(attached.into_iter().rev().map(inner));
                    text
                });
                body = Some(self.unless_skipped(&mut file, unpacked)?);
            }
            let heading = wording::file_heading(number, &file, named.member, parent);
            sections.push(Section { file, identity, heading, body });
        }
        Ok(sections)
    }

    /// Its text, and its attachments, of which there may be `spare`.
    async fn open_mail(
        &mut self,
        file: &File,
        depth: usize,
        spare: usize,
    ) -> Result<(Piece, Vec<FileRef>)> {
        let cure = "send the inner messages by themselves";
        if depth > DEEPEST {
            let cause = format!("it lies within more than {DEEPEST} others");
            return Err(Obstacle::too_large(cause, cure).into());
        }
        let made = self.convert(file).await?.ok_or_else(Obstacle::damaged)?;
        if made.attachments.len() > spare {
            let cause = format!("its attachments bring the item to over {MOST_FILES} files");
            return Err(Obstacle::too_large(cause, cure).into());
        }
        Ok((Piece::Hide(made.text_id), made.attachments))
    }

    /// What stands for the file in the text.
    async fn open(
        &mut self,
        file: &mut File,
        identity: &Identity,
        room: &mut Room,
    ) -> Result<Piece> {
        let is_on_harness = self.writer.state.is_on_harness();
        let harness = self.plan.agent.harness.as_ref();
        let reads_its_folder = is_on_harness && harness.is_some_and(|harness| harness.can_read());
        let not_native = match file.medium() {
            None => None,
            Some(_) if is_on_harness && !reads_its_folder => Some(Obstacle::unreadable(
                "the agent grants its harness no tool that reads it",
                "grant `read`",
            )),
            Some(medium) => match self.fit_natively(file, medium, room).await {
                Ok(()) => {
                    file.read_as = ReadAs::Native;
                    return Ok(Piece::Text(wording::FILE_IS_SHOWN.into()));
                }
                Err(Halt::Unreadable(obstacle)) => Some(obstacle),
                Err(halt) => return Err(halt),
            },
        };
        match (self.as_text(file, identity).await, not_native) {
            (Ok(text_id), _) => Ok(Piece::Hide(text_id)),
            (Err(Halt::Unreadable(_)), _) if reads_its_folder => {
                file.read_as = ReadAs::Path;
                Ok(Piece::Text(wording::FILE_IS_IN_FOLDER.into()))
            }
            (Err(Halt::Unreadable(second)), Some(first)) => Err(first.and(second).into()),
            (Err(halt), _) => Err(halt),
        }
    }

    /// The hide that holds the file's text.
    async fn as_text(&mut self, file: &File, identity: &Identity) -> Result<String> {
        if let Some(made) = self.convert(file).await? {
            return Ok(made.text_id);
        }
        match identity.charset {
            _ if identity.is_text && file.medium().is_none() => Ok(file.hide_id.clone()),
            Some(charset) => self.decode(file, charset).await,
            None => Err(Obstacle::no_converter(&file.media_type).into()),
        }
    }

    fn unless_skipped(&self, file: &mut File, body: Result<Piece>) -> Result<Piece> {
        let Err(Halt::Unreadable(obstacle)) = body else { return body };
        file.read_as = ReadAs::Skipped;
        self.skip(file, &obstacle).map(Piece::Text)
    }

    /// What the model is told of a file that cannot be read, unless that ends the run. A tool's file
    /// never does, since the call has had its effect and the model can take another way. Nor does a
    /// picture in an e-mail's body, which is mostly a logo.
    pub(super) fn skip(&self, file: &File, obstacle: &Obstacle) -> Result<String> {
        let is_needed = !file.is_from_tool && !file.is_inline;
        if is_needed && self.plan.on_unreadable_file == OnUnreadable::Fail {
            return Err(Halt::Failed(obstacle.failure(file)));
        }
        let File { hide_id, media_type, .. } = file;
        let cause = &obstacle.cause;
        run_log!(warn, self.writer.state, hide_id, media_type, cause, "file skipped");
        Ok(wording::file_skipped(cause))
    }
}
