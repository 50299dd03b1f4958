//! Fresh identifiers.

use uuid::Uuid;

/// Later ones sort after earlier ones.
pub fn fresh() -> Uuid {
    #[cfg(test)]
    if let Some(machine) = super::simulated::MACHINE.get() {
        return (machine.fresh_id)();
    }
    Uuid::now_v7()
}
