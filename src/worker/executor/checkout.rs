//! A run's checkout: making it, making it again on another host, and recording its changes.
//!
//! A step's changes go into the same commit as its result, so the store always has a checkout that
//! fits what the model was told.

use std::convert::Infallible;

use futures_util::stream;

use super::driver::{Driver, Result};
use crate::harness::OPENCODE_SETTINGS;
use crate::run::{Changes, CheckoutState, Event, Reason};
use crate::store;
use crate::system::{crash_point, id};
use crate::worker::request_error::RequestError;
use crate::workspace::Checkout;

const GONE: &str = "the last step's changes could not be stored, and the checkout that had them is gone; fork the run, or send the item under a new id";

/// What became of the files. The error is for the journal.
type Saving = std::result::Result<Option<Changes>, String>;

impl<'a> Driver<'a> {
    fn checkout(&self) -> Option<Checkout<'a>> {
        self.executor.effects.checkout(self.plan, self.writer.state.id)
    }

    /// Whether this host's folder has yet to be compared with the journal.
    pub fn lacks_checkout(&self) -> bool {
        self.plan.agent.workspace.is_some() && !self.has_checkout
    }

    pub async fn check_out(&mut self, reference: &str) -> Result {
        self.make_checkout(reference, "").await
    }

    /// What no recorded step has changed is discarded, so that every host goes on from the same files.
    pub async fn reopen_checkout(&mut self) -> Result {
        let Some((checkout, known)) = self.checkout().zip(self.writer.state.checkout.clone())
        else {
            return Ok(());
        };
        self.writer.commit().await?;
        self.has_checkout = checkout.is_marked_as(&known.id).await
            && (known.is_unsaved || checkout.return_to(&known.tree).await.is_ok());
        if self.has_checkout {
            return Ok(());
        }
        if known.is_unsaved {
            self.writer.record(Event::failed(Reason::Error, GONE));
            return Ok(());
        }
        let patch = self.executor.hides.patch_of(&self.writer.state).await?.unwrap_or_default();
        self.make_checkout(&known.commit, &patch).await
    }

    async fn make_checkout(&mut self, reference: &str, patch: &str) -> Result {
        let Some(checkout) = self.checkout() else { return Ok(()) };
        let time_left = self.writer.time_left(self.plan);
        let recorded = self.writer.state.checkout.as_ref().map(|known| known.tree.clone());
        let make = async {
            let commit = checkout.make(reference, time_left).await?;
            let tree = checkout.apply(patch).await?;
            if recorded.is_some_and(|recorded| recorded != tree) {
                return Err("the stored changes do not give the files that were recorded".into());
            }
            let id = id::fresh().simple().to_string();
            checkout.mark_as(&id).await?;
            Ok::<_, String>(Event::CheckedOut { commit, id, tree })
        };
        let Some(made) = self.perform(crash_point::around(|| "checkout".into(), make)).await?
        else {
            return Ok(());
        };
        self.has_checkout = made.is_ok();
        self.writer.record(made.unwrap_or_else(|cause| {
            Event::failed(Reason::Error, format!("the checkout could not be made: {cause}"))
        }));
        Ok(())
    }

    /// After a step that may have changed files. The caller records the step's result before the
    /// next commit.
    pub async fn save_changes(&mut self) -> Result {
        let Some((checkout, known)) = self.checkout().zip(self.writer.state.checkout.clone())
        else {
            return Ok(());
        };
        let saving = Box::pin(self.store_changes(&checkout, &known)).await?;
        self.record_saving(saving);
        Ok(())
    }

    /// A second try, whose failure is the attempt's.
    pub async fn save_changes_or_fail(&mut self) -> Result {
        self.save_changes().await?;
        if let Some(cause) = self.unsaved_cause.take() {
            let detail = format!("the checkout's changes cannot be stored: {cause}");
            self.writer.record(Event::failed(Reason::Error, detail));
        }
        Ok(())
    }

    /// A launch that another host began has left nothing here.
    pub async fn save_launch(&mut self, has_hidden_settings: bool) -> Result {
        let Some((checkout, known)) = self.checkout().zip(self.writer.state.checkout.as_ref())
        else {
            return Ok(());
        };
        if !self.has_checkout && !checkout.is_marked_as(&known.id).await {
            return Ok(());
        }
        if has_hidden_settings && let Err(cause) = checkout.put_back(&OPENCODE_SETTINGS).await {
            self.record_saving(Err(cause));
            return Ok(());
        }
        self.save_changes().await
    }

    /// After `prepare` has ended well.
    pub async fn keep_prepared_files(&self) -> std::result::Result<(), String> {
        let Some(checkout) = self.checkout() else { return Ok(()) };
        checkout.leave_out_new_files().await?;
        checkout.note_inner_files().await
    }

    fn record_saving(&mut self, saving: Saving) {
        self.unsaved_cause = saving.as_ref().err().cloned();
        match saving {
            Ok(Some(changes)) => self.writer.record(Event::ChangesSaved(changes)),
            Ok(None) => {}
            Err(cause) => self.writer.record(Event::ChangesUnsaved { cause }),
        }
    }

    async fn store_changes(
        &self,
        checkout: &Checkout<'_>,
        known: &CheckoutState,
    ) -> store::Result<Saving> {
        let find = async {
            let tree = checkout.scan().await?;
            if tree == known.tree && !known.is_unsaved {
                return Ok(None);
            }
            let patch = checkout.patch_to(&tree).await?;
            let secrets = self.executor.effects.secrets_of(self.plan);
            if secrets.scrub(patch.additions.clone()) != patch.additions {
                return Err("a file has gained one of the secrets that its programs get".into());
            }
            Ok(Some((tree, patch)))
        };
        let (tree, found) = match find.await {
            Ok(Some(found)) => found,
            other => return Ok(other.map(|_| None)),
        };
        let files = (found.files != known.files).then_some(found.files);
        if found.text.is_empty() {
            return Ok(Ok(Some(Changes { tree, patch: None, files })));
        }
        let bytes = stream::iter([Ok::<_, Infallible>(found.text)]);
        Ok(match self.executor.hides.put(None, Some("patch".into()), bytes).await {
            Ok(hide_id) => Ok(Some(Changes { tree, patch: Some(hide_id), files })),
            Err(RequestError::Store(error)) => return Err(error),
            Err(refusal) => Err(refusal.to_string()),
        })
    }
}
