//! Reading hand-written files: YAML values that know their line, and the problems found in them.

mod catalogue;
mod described;
mod file_kind;
mod problem;
mod tree;
mod typed;
mod values;
pub mod yaml;
pub mod yaml_json;

pub use self::catalogue::Catalogue;
pub use self::described::with_aliases;
pub use self::file_kind::{FileKind, is_case_file, is_definition};
pub use self::problem::{Findings, Place, Problem};
pub use self::values::{Amount, Bytes, QueueName, Span, Tokens, Within};
pub use self::yaml::{At, FlagOr, OneOrMany, TextOr, not_null};
pub use self::yaml_json::Json;
