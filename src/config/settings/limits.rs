//! The `limits` setting.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::syntax::{Bytes, Within};
use crate::data::limits::Limits;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitKeys {
    item_bytes: Option<Bytes>,
    hide_bytes: Option<Bytes>,
    /// The minimum leaves room for the ids that currier makes; AMQP sets the maximum.
    id_bytes: Option<Within<80, 255>>,
    json_depth: Option<Within<4, 256>>,
    model_reply_bytes: Option<Bytes>,
    tool_result_bytes: Option<Bytes>,
    definition_bytes: Option<Bytes>,
    outbox_bytes: Option<Bytes>,
    in_flight_bytes: Option<Bytes>,
    files_in_flight_bytes: Option<Bytes>,
    child_depth: Option<Within<1, 32>>,
    children: Option<Within<1, 10_000>>,
}

impl LimitKeys {
    pub fn read(&self) -> Limits {
        let usual = Limits::default();
        let or = |written: Option<Bytes>, usual: usize| written.map_or(usual, |bytes| bytes.0);
        Limits {
            item_bytes: or(self.item_bytes, usual.item_bytes),
            hide_bytes: or(self.hide_bytes, usual.hide_bytes),
            id_bytes: self.id_bytes.map_or(usual.id_bytes, |bytes| bytes.0 as usize),
            json_depth: self.json_depth.map_or(usual.json_depth, |depth| depth.0 as usize),
            model_reply_bytes: or(self.model_reply_bytes, usual.model_reply_bytes),
            tool_result_bytes: or(self.tool_result_bytes, usual.tool_result_bytes),
            definition_bytes: or(self.definition_bytes, usual.definition_bytes),
            outbox_bytes: or(self.outbox_bytes, usual.outbox_bytes),
            in_flight_bytes: or(self.in_flight_bytes, usual.in_flight_bytes),
            files_in_flight_bytes: or(self.files_in_flight_bytes, usual.files_in_flight_bytes),
            child_depth: self.child_depth.map_or(usual.child_depth, |depth| depth.0 as usize),
            children: self.children.map_or(usual.children, |runs| runs.0),
        }
    }
}
