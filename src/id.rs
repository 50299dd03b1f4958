//! Fresh identifiers.

use uuid::Uuid;

/// Later ones sort after earlier ones.
pub fn fresh() -> Uuid {
    #[cfg(test)]
    if let Some(id) = crate::simulation::fresh_id() {
        return id;
    }
    Uuid::now_v7()
}
