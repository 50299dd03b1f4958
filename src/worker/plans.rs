//! Today's plan for each queue, and the older ones that unfinished runs began with.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use crate::config::Plan;
use crate::data::{digest, json};
use crate::store::{Result, Store, StoreError};
use crate::system::lock::lock;

/// A plan and its digest.
type Named = (String, Arc<Plan>);

pub struct Plans(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// A queue that a reload has dropped keeps its last plan, for deliveries that were on their way.
    latest: HashMap<String, Named>,
    /// The queues that today's definitions read.
    queues: Vec<String>,
    by_digest: HashMap<String, Arc<Plan>>,
}

fn named(plan: Plan) -> Named {
    (digest::of(&json::to_bytes(&plan)), Arc::new(plan))
}

async fn save(store: &dyn Store, plans: impl IntoIterator<Item = Named>) -> Result<()> {
    store
        .put_plans(
            plans.into_iter().map(|(digest, plan)| (digest, json::to_bytes(&plan))).collect(),
        )
        .await
}

impl Plans {
    pub fn new(curings: BTreeMap<String, Plan>) -> Self {
        let plans = Self(Mutex::default());
        plans.adopt(curings.into_iter().map(|(queue, plan)| (queue, named(plan))).collect());
        plans
    }

    fn adopt(&self, today: BTreeMap<String, Named>) {
        let mut known = lock(&self.0);
        known.queues = today.keys().cloned().collect();
        known.by_digest.extend(today.values().cloned());
        known.latest.extend(today);
    }

    pub async fn store_current(&self, store: &dyn Store) -> Result<()> {
        let current: Vec<_> = lock(&self.0).latest.values().cloned().collect();
        save(store, current).await
    }

    /// They are stored before any run can name them.
    pub async fn replace(&self, store: &dyn Store, curings: BTreeMap<String, Plan>) -> Result<()> {
        let today: BTreeMap<_, _> =
            curings.into_iter().map(|(queue, plan)| (queue, named(plan))).collect();
        save(store, today.values().cloned().collect::<Vec<_>>()).await?;
        self.adopt(today);
        Ok(())
    }

    /// Stores a plan that belongs to no queue, and returns its digest.
    pub async fn put(&self, store: &dyn Store, plan: Plan) -> Result<String> {
        let plan = named(plan);
        save(store, [plan.clone()]).await.map(|()| plan.0)
    }

    pub fn current(&self, queue: &str) -> Option<Named> {
        lock(&self.0).latest.get(queue).cloned()
    }

    pub fn queues(&self) -> Vec<String> {
        lock(&self.0).queues.clone()
    }

    pub fn all_current(&self) -> Vec<(String, Arc<Plan>)> {
        self.queues()
            .into_iter()
            .filter_map(|queue| self.current(&queue).map(|(_, plan)| (queue, plan)))
            .collect()
    }

    pub async fn get(&self, store: &dyn Store, digest: &str) -> Result<Arc<Plan>> {
        if let Some(plan) = lock(&self.0).by_digest.get(digest) {
            return Ok(plan.clone());
        }
        let stored = store
            .plan(digest)
            .await?
            .and_then(|bytes| json::parse_trusted::<Arc<Plan>>(&bytes).ok());
        let plan = stored.ok_or_else(|| {
            StoreError(format!("the definitions {digest} are missing or unreadable"))
        })?;
        lock(&self.0).by_digest.insert(digest.to_owned(), plan.clone());
        Ok(plan)
    }
}
