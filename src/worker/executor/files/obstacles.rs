//! Why a file cannot be read, and what would cure that.

use crate::config::Converter;
use crate::data::file::File;
use crate::data::media;
use crate::run::{Failure, Reason, SAID};
use crate::tool::ConvertError;

#[derive(Debug, Clone)]
pub struct Obstacle {
    pub reason: Reason,
    /// The model may be told this.
    pub cause: String,
    /// For the operator.
    cure: String,
    /// A program's or a server's own words.
    said: String,
}

impl Obstacle {
    pub fn unreadable(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        let reason = Reason::HideUnreadable;
        Self { reason, cause: cause.into(), cure: cure.into(), said: String::new() }
    }

    pub fn too_large(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { reason: Reason::TooLarge, ..Self::unreadable(cause, cure) }
    }

    pub fn damaged() -> Self {
        Self::unreadable("it is damaged, or is not of that type", "send it again whole")
    }

    pub fn encrypted() -> Self {
        Self::unreadable("it is encrypted", "send it without its password")
    }

    pub fn refused(provider: &str, said: &str) -> Self {
        let cure = "correct its `media`, or use a model that takes the file";
        Self {
            said: said.into(),
            ..Self::unreadable(format!("the provider {provider} refused it"), cure)
        }
    }

    pub fn no_converter(media_type: &str) -> Self {
        if media_type == media::UNKNOWN {
            return Self::unreadable(
                "it is not UTF-8 text, nor UTF-16 with a byte order mark, nor of a known type",
                "state its media type or charset",
            );
        }
        if media::is_textual(media_type) {
            let cure = format!("state its charset, as in `{media_type}; charset=windows-1252`");
            return Self::unreadable("it is not UTF-8 text", cure);
        }
        Self::unreadable("nothing turns its type into text", "add that type under `converters`")
    }

    pub fn no_text(media_type: &str) -> Self {
        let cause = if media_type == media::PDF {
            "it has no text, as a scan has none"
        } else {
            "its converter found no text"
        };
        Self::unreadable(cause, "set a converter that does OCR")
    }

    pub fn of_converter(converter: &Converter, file: &File, error: ConvertError) -> Self {
        let is_ours = converter.is_built_in && file.media_type == media::MAIL;
        let program = converter.command.program.file_name().unwrap_or_default().to_string_lossy();
        let program = if is_ours { "the unpacker".into() } else { program };
        match error {
            ConvertError::NotStarted(said) => {
                let package = if program == "pdftotext" { " (poppler-utils)" } else { "" };
                let cure = format!("install it{package}, and run `currier doctor`");
                Self { said, ..Self::unreadable(format!("{program} did not start"), cure) }
            }
            ConvertError::PastLimit(what, _) if is_ours => {
                Self::too_large(format!("{program} {what}"), "send its parts as files")
            }
            ConvertError::PastLimit(what, key) => Self::too_large(
                format!("{program} {what}"),
                format!("raise `{key}` for its type under `converters`"),
            ),
            ConvertError::Failed { said, .. }
                if ["password", "encrypted"]
                    .iter()
                    .any(|sign| said.to_lowercase().contains(sign)) =>
            {
                Self::encrypted()
            }
            ConvertError::Failed { how, said } => {
                let cure = "check that the file is whole and of that type";
                Self { said, ..Self::unreadable(format!("{program} {how}"), cure) }
            }
        }
    }

    /// For a file that could not be shown as it is, for this obstacle, and has no text either.
    pub fn and(self, as_text: Self) -> Self {
        if self.cause == as_text.cause {
            return self;
        }
        Self {
            reason: if self.reason == Reason::TooLarge { self.reason } else { as_text.reason },
            cause: format!("{}, and {}", self.cause, as_text.cause),
            cure: format!("{}, or {}", self.cure, as_text.cure),
            said: if self.said.is_empty() { as_text.said } else { self.said },
        }
    }

    pub fn failure(&self, file: &File) -> Failure {
        let Self { reason, cause, cure, said } = self;
        let said = if said.is_empty() { String::new() } else { format!("{SAID}{said}") };
        let label = file.label();
        let detail = format!(
            "the file {label} cannot be read: {cause}; {cure}, or set `on_unreadable_file: skip` on the curing{said}"
        );
        Failure::new(*reason, detail)
    }
}
