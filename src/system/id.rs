//! Fresh identifiers.

use std::sync::Mutex;

use uuid::{ContextV7, Timestamp, Uuid};

use super::clock;

static LAST: Mutex<ContextV7> = Mutex::new(ContextV7::new());

/// Later ones sort after earlier ones. In a fleet, none is dated before the database's clock.
pub fn fresh() -> Uuid {
    #[cfg(test)]
    if let Some(machine) = super::simulated::MACHINE.get() {
        return (machine.fresh_id)();
    }
    let moment = clock::now().max(clock::in_fleet().unwrap_or(0));
    let nanoseconds = (moment % 1000) as u32 * 1_000_000;
    Uuid::new_v7(Timestamp::from_unix(&LAST, moment / 1000, nanoseconds))
}
