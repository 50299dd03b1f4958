//! The rows that one commit writes, sorted by the statement that takes them.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::try_join_all;

use super::columns::{Cell, Column, add_row, number};
use super::connection::{Connection, Trouble};
use super::locks::Locked;
use super::statements::Change;
use super::writer::Write;
use crate::data::json;
use crate::run::{RunId, Status};
use crate::store::links::of_message;
use crate::store::rules::{self, Lines};
use crate::store::{
    Advance, Amounts, Attachments, AuditEntry, Cached, Counter, ItemKey, KnownItem, NewHide,
    Original, OutboxEntry, Row, RunHead, Settlement, WriteBatch,
};
use crate::system::clock::Millis;

/// Each daemon adds to its own row of a count, so that daemons seldom wait for each other.
const SHARDS: u64 = 64;

pub struct Changes<'a> {
    owner: &'a str,
    columns: BTreeMap<Change, Vec<Column<'a>>>,
    hides: HashSet<&'a str>,
}

impl<'a> Changes<'a> {
    pub fn new(owner: &'a str) -> Self {
        Self { owner, columns: BTreeMap::new(), hides: HashSet::new() }
    }

    /// `false` when the write is refused.
    pub fn add(&mut self, write: &'a Write, locked: &Locked) -> bool {
        match write {
            Write::Append { run, advance, lines, links, with } => {
                let found = locked.for_append(*run, with);
                if found.admits(advance, with).is_none() {
                    return false;
                }
                self.append(*run, found.fence.seq + lines.count, advance, lines);
                if let Advance::From { head: Some(head), .. } = advance
                    && head.status == Status::Completed
                    && locked.status(*run) != Some(Status::Completed)
                {
                    self.count_completed(head);
                }
                for key in links {
                    self.push(Change::Link, [key.to_be_bytes().to_vec().into(), (*run).into()]);
                }
                self.attach(*run, with);
            }
            Write::Batch(batch)
                if batch.counter.as_ref().is_some_and(|counter| {
                    counter.from != locked.counters.get(&counter.name).copied()
                }) =>
            {
                return false;
            }
            Write::Batch(batch) => self.batch(batch),
            Write::Settle(settlement) if !locked.admits(settlement) => return false,
            Write::Settle(settlement) => self.settle(settlement),
        }
        true
    }

    fn append(&mut self, run: RunId, seq: u32, advance: &'a Advance, lines: &'a Lines) {
        if lines.count > 0 {
            self.push(
                Change::Journal,
                [run.into(), u64::from(seq).into(), lines.bytes.as_slice().into()],
            );
        }
        match advance {
            Advance::From { head: Some(head), .. } => self.head(head, seq),
            _ => self.push(Change::Tail, [run.into(), u64::from(seq).into()]),
        }
    }

    fn head(&mut self, head: &'a RunHead, seq: u32) {
        let awaits_turn = head.lineup().is_some() && head.status == Status::Queued;
        let row = [
            head.id.into(),
            u64::from(head.claim).into(),
            u64::from(seq).into(),
            (&head.queue).into(),
            Cell::Text(Some(head.status.as_str())),
            head.aged_from().unwrap_or(Millis::MAX).into(),
            Cell::Number(head.timer.map(|(kind, _)| kind as i64)),
            Cell::Number(head.timer.map(|(_, at)| number(at))),
            Cell::Text((head.needs_worker() && !awaits_turn).then_some(self.owner)),
            json::to_bytes(head).into(),
            head.lineup().unwrap_or_default().as_bytes().into(),
        ];
        self.push(Change::Head, row);
        if head.status.is_final() {
            self.push(Change::SpentOriginals, [head.id.into()]);
        }
    }

    fn shard(&self) -> u64 {
        self.owner.bytes().fold(0, |hash, byte| (31 * hash + u64::from(byte)) % SHARDS)
    }

    fn count_completed(&mut self, head: &'a RunHead) {
        self.push(Change::Completed, [self.shard().into(), (&head.queue).into()]);
    }

    fn total(&mut self, key: &'a String, amounts: Amounts) {
        let place = [key.into(), self.shard().into()];
        let amounts = amounts.to_array().map(|amount| Cell::Number(Some(amount)));
        add_row(self.columns.entry(Change::Total).or_default(), place.into_iter().chain(amounts));
    }

    fn attach(&mut self, run: RunId, with: &'a Attachments) {
        if let Some(item) = &with.item {
            self.item(&item.key, &item.known);
            if let Some(original) = &item.original {
                self.original(run, &item.key.id, original);
            }
        }
        if let Some(turn) = &with.conversation {
            self.push(Change::Conversation, [(&turn.queue).into(), (&turn.id).into(), run.into()]);
        }
        if let Some((key, cached)) = &with.cached {
            self.cached(key, cached);
        }
        if let Some((name, at)) = &with.raised {
            self.push(Change::RaisedCounter, [name.into(), (*at).into()]);
        }
        for (id, at) in &with.used_hides {
            self.push(Change::UsedHide, [id.into(), (*at).into()]);
        }
        self.audit(with.audit.as_deref());
        for (key, amounts) in &with.totals {
            self.total(key, *amounts);
        }
        self.hides_and_entries(&with.hides, &with.outbox);
    }

    fn batch(&mut self, batch: &'a WriteBatch) {
        for (queue, message) in &batch.messages {
            // A message has no position yet, so one that has links is left to `catch_up`.
            let links = of_message(message).len() as u64;
            self.push(
                Change::Message,
                [queue.into(), (&message.id).into(), message.body.as_slice().into(), links.into()],
            );
        }
        if let Some(swap) = &batch.counter {
            self.counter(&swap.name, swap.to);
        }
        for row in &batch.rows {
            match row {
                Row::Item { key, known } => self.item(key, known),
                Row::Conversation { queue, id, run } => {
                    self.push(Change::Conversation, [queue.into(), id.into(), (*run).into()])
                }
                Row::Original { run, item_id, original } => self.original(*run, item_id, original),
                Row::Cached { key, cached } => self.cached(key, cached),
                Row::Counter { name, counter } => self.counter(name, *counter),
                Row::Plan { digest, plan } => {
                    self.push(Change::Plan, [digest.into(), plan.as_slice().into()])
                }
                Row::Audit(entry) => self.audit(Some(entry)),
                Row::Total { key, amounts } => self.total(key, *amounts),
                Row::Hide { .. } | Row::Run(_) | Row::Message { .. } => {}
            }
        }
        self.hides_and_entries(&batch.hides, &batch.outbox);
    }

    fn settle(&mut self, settlement: &'a Settlement) {
        self.audit(settlement.audit.as_ref());
        for entry in &settlement.removed {
            self.push(Change::DeliveredEntry, [(&entry.id).into()]);
        }
        for (id, body) in &settlement.bodies {
            self.push(Change::ChangedBody, [id.into(), body.clone().into()]);
        }
        for entry in &settlement.rewritten {
            let stored = json::to_bytes(&rules::revised(entry));
            self.push(
                Change::ChangedEntry,
                [(&entry.id).into(), self.holder_of(entry), stored.into()],
            );
        }
    }

    fn item(&mut self, key: &'a ItemKey, known: &KnownItem) {
        self.push(
            Change::Item,
            [
                (&key.id).into(),
                (&key.queue).into(),
                (&key.variant).into(),
                known.run.into(),
                json::to_bytes(known).into(),
            ],
        );
    }

    fn original(&mut self, run: RunId, item_id: &'a String, original: &'a Original) {
        self.push(
            Change::Original,
            [
                run.into(),
                item_id.into(),
                original.properties.as_slice().into(),
                original.body[..].into(),
            ],
        );
    }

    fn cached(&mut self, key: &'a String, cached: &Cached) {
        self.push(
            Change::Cached,
            [key.into(), cached.expires_at.into(), json::to_bytes(cached).into()],
        );
    }

    fn audit(&mut self, entry: Option<&AuditEntry>) {
        if let Some(entry) = entry {
            let key = entry.key.to_be_bytes().to_vec();
            self.push(Change::Audit, [key.into(), json::to_bytes(entry).into()]);
        }
    }

    fn counter(&mut self, name: &'a String, counter: Counter) {
        self.push(Change::Counter, [name.into(), counter.value.into(), counter.at.into()]);
    }

    fn hides_and_entries(&mut self, hides: &'a [NewHide], outbox: &'a [(OutboxEntry, Vec<u8>)]) {
        for NewHide { id, info, tail } in hides {
            if !self.hides.insert(id) {
                continue;
            }
            let blob = || Cell::from(info.blob.to_be_bytes().to_vec());
            self.push(
                Change::Hide,
                [id.into(), blob(), info.stored_at.into(), json::to_bytes(info).into()],
            );
            for (number, chunk) in rules::chunks(info.size - tail.len() as u64, tail) {
                self.push(Change::Chunk, [id.into(), blob(), number.into(), chunk.into()]);
            }
        }
        for (entry, body) in outbox {
            self.push(
                Change::OutboxEntry,
                [
                    (&entry.id).into(),
                    (&entry.queue).into(),
                    self.holder_of(entry),
                    json::to_bytes(entry).into(),
                    body.as_slice().into(),
                ],
            );
        }
    }

    fn holder_of(&self, entry: &OutboxEntry) -> Cell<'a> {
        Cell::Text(entry.due_at.map(|_| self.owner))
    }

    fn push<const WIDTH: usize>(&mut self, change: Change, row: [Cell<'a>; WIDTH]) {
        add_row(self.columns.entry(change).or_default(), row);
    }

    /// The future that it returns sends every statement, in order, when it is first polled.
    pub async fn prepare(
        &self,
        connection: &Connection,
    ) -> Result<impl Future<Output = Result<(), Trouble>>, Trouble> {
        for change in self.columns.keys() {
            connection.prepare(change.sql()).await?;
        }
        let mut statements = Vec::new();
        for (change, columns) in &self.columns {
            statements.push(async move {
                let parameters: Vec<_> = columns.iter().map(Column::as_parameter).collect();
                connection.query(change.sql(), &parameters).await
            });
        }
        Ok(async { try_join_all(statements).await.map(drop) })
    }
}
