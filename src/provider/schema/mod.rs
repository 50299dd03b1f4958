//! JSON Schemas in the forms that servers take. The loop checks replies against the originals.

mod output;
mod tool;

pub use self::output::{Closed, closed};
pub use self::tool::for_tool;
