//! Whether a model can be shown a file as it is, and what that takes of its window.

use super::obstacles::Obstacle;
use super::{Halt, Result};
use crate::config::Converter;
use crate::data::file::{File, Load, REQUEST_BYTES, REQUEST_PAGES};
use crate::data::media::{self, Medium};
use crate::worker::executor::driver::Driver;

/// For a PDF whose pages nothing can count.
const GUESSED_PAGE_BYTES: u64 = 50 * 1024;

/// What the files that are read together may take, and have taken.
pub struct Room {
    pub tokens: usize,
    pub taken: Load,
}

impl Driver<'_> {
    /// Fills in the file's measures, and takes its part of `room`.
    pub(super) async fn fit_natively(
        &mut self,
        file: &mut File,
        medium: Medium,
        room: &mut Room,
    ) -> Result<()> {
        let is_on_harness = self.writer.state.is_on_harness();
        if !is_on_harness {
            self.check_provider(file)?;
        }
        if room.taken.bytes + file.bytes > REQUEST_BYTES {
            let cause = format!("the files of one request may have {REQUEST_BYTES} bytes");
            return Err(Obstacle::too_large(cause, "send smaller files").into());
        }
        let mut measured = file.clone();
        self.measure(&mut measured, medium).await?;
        if medium == Medium::Image {
            // A model with a small window scales images down further, and its server has the last word.
            measured.tokens = measured.tokens.min(room.tokens as u32 / 2).max(1);
        }
        let load = room.taken.with(&measured);
        if !is_on_harness {
            self.check_provider(&measured)?;
            self.check_load(load, room)?;
        }
        *file = measured;
        room.taken = load;
        Ok(())
    }

    /// Why the run's own provider does not take the file, if it does not.
    pub(super) fn check_provider(&self, file: &File) -> std::result::Result<(), Obstacle> {
        let name = &self.plan.agent.model.provider;
        let Some(provider) = self.executor.settings.providers.get(name) else { return Ok(()) };
        if let Some(said) = self.writer.state.files.substitutes.refusal(name, file) {
            return Err(Obstacle::refused(name, said));
        }
        if let Some(medium) = file.medium().filter(|medium| !provider.media.contains(medium)) {
            let cause = format!("the provider {name} takes no {}", medium.as_str());
            let cure = format!("add `{}` to its `media` if it does", medium.as_str());
            return Err(Obstacle::unreadable(cause, cure));
        }
        match provider.limit_passed_by(file) {
            Some(limit) => Err(Obstacle::too_large(format!("at {name} {limit}"), "scale it down")),
            None => Ok(()),
        }
    }

    fn check_load(&self, load: Load, room: &Room) -> std::result::Result<(), Obstacle> {
        let provider = self.executor.settings.providers.get(&self.plan.agent.model.provider);
        if load.pages > REQUEST_PAGES {
            let cause = format!("one request may have {REQUEST_PAGES} images and pages");
            return Err(Obstacle::too_large(cause, "send fewer"));
        }
        if load.is_crowded() && provider.is_some_and(|provider| provider.is_anthropic()) {
            let cause = "with over 20 images, none may have over 2000 pixels a side";
            return Err(Obstacle::too_large(cause, "send fewer or smaller images"));
        }
        if load.tokens > room.tokens {
            let cause = format!(
                "the files need about {} tokens where the window has {} for them",
                load.tokens, room.tokens
            );
            return Err(Obstacle::too_large(cause, "raise `context_window`"));
        }
        Ok(())
    }

    async fn measure(&mut self, file: &mut File, medium: Medium) -> Result<()> {
        let (bytes, _share) = self.load(file).await?;
        if medium == Medium::Image {
            let image = media::measure_image(&bytes).ok_or_else(Obstacle::damaged)?;
            if image.is_animated {
                return Err(Obstacle::unreadable("it is animated", "send a still image").into());
            }
            file.tokens = image.tokens;
            file.longest_side = image.longest_side;
            file.pages = 1;
            return Ok(());
        }
        let pdf = media::measure_pdf(&bytes);
        if !pdf.is_whole {
            return Err(Obstacle::damaged().into());
        }
        if pdf.is_encrypted {
            return Err(Obstacle::encrypted().into());
        }
        file.pages = match pdf.pages {
            0 => self.count_pages(file, &bytes).await?,
            pages => pages,
        };
        file.tokens = file.pages.saturating_mul(media::PAGE_TOKENS);
        Ok(())
    }

    /// Compressed pages take a parser, and a provider's native PDFs must not depend on one.
    async fn count_pages(&mut self, file: &File, bytes: &[u8]) -> Result<u32> {
        let pdfinfo = Converter::built_in("pdfinfo", &["-"]);
        let report = match self.run_converter(&pdfinfo, file, bytes).await {
            Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
            Err(Halt::Unreadable(_)) => String::new(),
            Err(halt) => return Err(halt),
        };
        // The last, since a title comes earlier and may hold any line.
        let told = report.lines().rev().find_map(|line| line.strip_prefix("Pages:"));
        let pages = told.and_then(|pages| pages.trim().parse().ok());
        Ok(pages.unwrap_or(file.bytes.div_ceil(GUESSED_PAGE_BYTES) as u32).max(1))
    }
}
