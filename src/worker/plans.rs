//! Today's plan for each queue, and the older ones that unfinished runs began with.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use super::request_error::RequestError;
use crate::config::Plan;
use crate::data::{digest, json, text};
use crate::store::{Counter, Result, Row, Store, StoreError, WriteBatch, plan_mark};
use crate::system::clock;
use crate::system::lock::lock;

pub struct Plans {
    store: Arc<dyn Store>,
    known: Mutex<Known>,
}

#[derive(Clone)]
pub struct NamedPlan {
    /// The name by which a journal refers to the plan.
    pub digest: String,
    pub plan: Arc<Plan>,
}

#[derive(Default)]
struct Known {
    /// A queue that a reload has dropped keeps its last plan, for deliveries that were on their way.
    latest: HashMap<String, NamedPlan>,
    /// The queues that today's definitions read.
    queues: Vec<String>,
    by_digest: HashMap<String, Arc<Plan>>,
}

impl NamedPlan {
    fn new(plan: Plan) -> Self {
        Self { digest: digest::of(&json::to_bytes(&plan)), plan: Arc::new(plan) }
    }
}

fn mark_of_use(digest: &str) -> Row {
    let counter = Counter { value: 0, at: clock::now() };
    Row::Counter { name: plan_mark(digest), counter }
}

fn name_all(curings: BTreeMap<String, Plan>) -> BTreeMap<String, NamedPlan> {
    curings.into_iter().map(|(queue, plan)| (queue, NamedPlan::new(plan))).collect()
}

impl Plans {
    pub fn new(store: Arc<dyn Store>, curings: BTreeMap<String, Plan>) -> Self {
        let plans = Self { store, known: Mutex::default() };
        plans.adopt(name_all(curings));
        plans
    }

    fn adopt(&self, today: BTreeMap<String, NamedPlan>) {
        let mut known = lock(&self.known);
        known.queues = today.keys().cloned().collect();
        for named in today.values() {
            known.by_digest.insert(named.digest.clone(), named.plan.clone());
        }
        known.latest.extend(today);
    }

    async fn save(&self, plans: Vec<NamedPlan>) -> Result<()> {
        let mut rows = Vec::new();
        for NamedPlan { digest, plan } in plans {
            let mark = mark_of_use(&digest);
            rows.extend([Row::Plan { digest, plan: json::to_bytes(&plan) }, mark]);
        }
        self.store.put(WriteBatch { rows, ..WriteBatch::default() }).await.map(drop)
    }

    /// Has retention keep stored plans as if they were current just now.
    pub async fn note_use(&self, digests: &[String]) -> Result<()> {
        if !digests.is_empty() {
            let rows = digests.iter().map(|digest| mark_of_use(digest)).collect();
            self.store.put(WriteBatch { rows, ..WriteBatch::default() }).await?;
        }
        Ok(())
    }

    /// Must come before any run is given today's definitions, and again now and then for retention.
    pub async fn store_current(&self) -> Result<()> {
        let current = lock(&self.known).latest.values().cloned().collect();
        self.save(current).await
    }

    /// Those that are still wanted are read again.
    pub fn forget_old(&self) {
        let Known { latest, by_digest, .. } = &mut *lock(&self.known);
        let current = latest.values().cloned();
        *by_digest = current.map(|named| (named.digest, named.plan)).collect();
    }

    /// The new plans are stored before any run can name them.
    pub async fn replace(&self, curings: BTreeMap<String, Plan>) -> Result<()> {
        let today = name_all(curings);
        self.save(today.values().cloned().collect()).await?;
        self.adopt(today);
        Ok(())
    }

    /// Stores a plan that belongs to no queue, and returns its digest.
    pub async fn put(&self, plan: Plan) -> Result<String> {
        let named = NamedPlan::new(plan);
        self.save(vec![named.clone()]).await?;
        Ok(named.digest)
    }

    pub fn current(&self, queue: &str) -> Option<NamedPlan> {
        lock(&self.known).latest.get(queue).cloned()
    }

    pub fn queues(&self) -> Vec<String> {
        lock(&self.known).queues.clone()
    }

    /// Those that take messages, as opposed to child runs.
    pub fn inputs(&self) -> Vec<String> {
        let mut queues = self.queues();
        queues.retain(|queue| !self.is_for_children(queue));
        queues
    }

    pub fn is_for_children(&self, queue: &str) -> bool {
        self.current(queue).is_some_and(|today| today.plan.inlet.is_for_children)
    }

    pub fn all_current(&self) -> Vec<(String, Arc<Plan>)> {
        let with_plan = |queue: String| self.current(&queue).map(|named| (queue, named.plan));
        self.queues().into_iter().filter_map(with_plan).collect()
    }

    pub fn check_queue(&self, queue: &str) -> std::result::Result<(), RequestError> {
        let queues = self.queues();
        if queues.iter().any(|read| read == queue) {
            return Ok(());
        }
        let hint = text::suggestion(queue, queues.iter().map(String::as_str));
        let queue = text::line(queue, 255);
        Err(RequestError::NotFound(format!("no curing reads the queue {queue}{hint}")))
    }

    pub async fn get(&self, digest: &str) -> Result<Arc<Plan>> {
        if let Some(plan) = lock(&self.known).by_digest.get(digest) {
            return Ok(plan.clone());
        }
        let bytes = self.store.plan(digest).await?;
        let stored = bytes.and_then(|bytes| json::parse_trusted::<Arc<Plan>>(&bytes).ok());
        let plan = stored.ok_or_else(|| {
            StoreError::BadRecord(format!("the definitions {digest} are missing or unreadable"))
        })?;
        lock(&self.known).by_digest.insert(digest.to_owned(), plan.clone());
        Ok(plan)
    }
}
