//! Running a converter: a confined program that reads a file and prints its text.

use std::num::NonZero;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Tools;
use crate::config::{Converter, Secrets};
use crate::data::json::Object;
use crate::data::text;
use crate::process::{Output, ProcessError, supervisor};
use crate::sandbox;
use crate::system::crash_point;

const SAID_BYTES: usize = 200;

/// A converter keeps a core busy and may take its whole limit of memory, so few run at once.
pub(super) fn converter_slots() -> Semaphore {
    Semaphore::new(std::thread::available_parallelism().map_or(2, NonZero::get).max(2))
}

/// Why a converter gave no text.
#[derive(Debug)]
pub enum ConvertError {
    NotStarted(String),
    /// What it did, and the key of the limit.
    PastLimit(String, &'static str),
    Failed {
        how: String,
        said: String,
    },
}

impl Tools {
    pub async fn converter_slot(&self) -> Option<SemaphorePermit<'_>> {
        self.converter_slots.acquire().await.ok()
    }

    pub async fn convert(
        &self,
        converter: &Converter,
        file: &[u8],
    ) -> Result<Output, ConvertError> {
        let Converter { command, timeout, memory_bytes, output_bytes, .. } = converter;
        let mut secrets = Secrets::default();
        let run = async {
            let mut invocation =
                self.workshop.confined(command, &Object::new(), None, &mut secrets)?;
            invocation.env.push((supervisor::MEMORY_LIMIT.into(), memory_bytes.to_string()));
            invocation.run(file, *timeout, *output_bytes).await
        };
        let output = match crash_point::around(|| "convert".into(), Box::pin(run)).await {
            Ok(output) => output,
            Err(ProcessError::NotStarted(cause)) => return Err(ConvertError::NotStarted(cause)),
            Err(ProcessError::Lost(error)) => {
                return Err(ConvertError::NotStarted(error.to_string()));
            }
            Err(ProcessError::Timeout(limit)) => {
                return Err(ConvertError::PastLimit(format!("took over {limit:?}"), "timeout"));
            }
            Err(ProcessError::TooMuchOutput(limit)) => {
                let what = format!("printed over {limit} bytes");
                return Err(ConvertError::PastLimit(what, "output_bytes"));
            }
        };
        let complaints = secrets.scrub(output.stderr.clone());
        let said = text::tail(&complaints, SAID_BYTES).to_owned();
        let how = match output.code {
            Some(0) => return Ok(output),
            Some(126 | 127) => return Err(ConvertError::NotStarted(said)),
            Some(code) => format!("exited with status {code}"),
            None => "was ended by a signal".into(),
        };
        sandbox::point_to_sandbox(
            &command.sandbox,
            &command.program.to_string_lossy(),
            &complaints,
        );
        if is_out_of_memory(&complaints) {
            let what = format!("needed over {memory_bytes} bytes of memory");
            return Err(ConvertError::PastLimit(what, "memory_bytes"));
        }
        Err(ConvertError::Failed { how, said })
    }
}

/// The kernel only refuses the allocation, so the program's own words have to tell.
fn is_out_of_memory(complaints: &str) -> bool {
    let signs = [
        "out of memory",
        "memoryerror",
        "bad_alloc",
        "cannot allocate",
        "memory alloc",
        "memory exhausted",
    ];
    let complaints = complaints.to_lowercase();
    signs.iter().any(|sign| complaints.contains(sign))
}
