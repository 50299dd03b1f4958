//! Bounds on what comes from outside. Each is a key of the `limits` setting.

const MIB: usize = 1024 * 1024;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub item_bytes: usize,
    pub hide_bytes: usize,
    pub id_bytes: usize,
    pub json_depth: usize,
    pub model_reply_bytes: usize,
    pub tool_result_bytes: usize,
    pub definition_bytes: usize,
    /// Undelivered outputs of one queue; past this, the queue's intake pauses.
    pub outbox_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            item_bytes: 16 * MIB,
            hide_bytes: 256 * MIB,
            id_bytes: 255,
            json_depth: 128,
            model_reply_bytes: 16 * MIB,
            tool_result_bytes: 16 * MIB,
            definition_bytes: MIB,
            outbox_bytes: 64 * MIB,
        }
    }
}
