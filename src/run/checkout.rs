//! What the journal says of a run's checkout, and the rules that make it and prepare it.

use serde::{Deserialize, Serialize};

use super::event::Event;
use super::names::Reason;
use super::state::State;
use super::step::Step;
use super::turn::variables;
use crate::config::{Plan, Workspace};
use crate::system::in_flight;

#[derive(Debug, Clone, Default)]
pub struct CheckoutState {
    pub commit: String,
    /// Of the latest folder that was made for it, on whatever host.
    pub id: String,
    /// git's id for the files as they were last recorded.
    pub tree: String,
    /// The hide that leads from the commit to those.
    pub patch: Option<String>,
    pub files: Vec<String>,
    /// A fork from an earlier checkpoint needs the patch of that time.
    pub(super) earlier_patches: Vec<String>,
    /// Only the folder has the last step's changes.
    pub is_unsaved: bool,
}

/// Part of the store's format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Changes {
    pub tree: String,
    /// `None` when the files are the commit's again.
    pub patch: Option<String>,
    /// Absent when they are the same as before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<String>>,
}

pub(super) fn check_out<'a>(plan: &Plan, state: &State) -> Option<Step<'a>> {
    let workspace = plan.agent.workspace.as_ref()?;
    match &state.checkout {
        Some(checkout) => checkout.is_unsaved.then_some(Step::SaveChanges),
        None => Some(match reference(plan, state, workspace) {
            Ok(reference) => Step::CheckOut { reference },
            Err(cause) => Step::Record(Event::failed(Reason::TemplateError, cause)),
        }),
    }
}

fn reference(plan: &Plan, state: &State, workspace: &Workspace) -> Result<String, String> {
    let Some(template) = &workspace.reference else { return Ok("HEAD".into()) };
    let render = || template.render(&variables(plan, state));
    in_flight::expanding(state.payload_bytes(), render)
        .map_err(|cause| format!("in the `ref` of the agent {}, {cause}", plan.agent.name))
}

pub(super) fn prepare<'a>(plan: &'a Plan, state: &State) -> Option<Step<'a>> {
    plan.agent.prepare.as_ref().filter(|_| !state.is_prepared).map(Step::Prepare)
}

impl State {
    pub(super) fn take_checkout(&mut self, commit: &str, id: &str, tree: &str) {
        self.is_prepared = false;
        // A harness's conversation may tell of changes that the new folder lacks.
        if self.checkout.is_some() && self.is_on_harness() {
            self.forget_conversation();
        }
        let checkout = self.checkout.get_or_insert_default();
        commit.clone_into(&mut checkout.commit);
        id.clone_into(&mut checkout.id);
        tree.clone_into(&mut checkout.tree);
    }

    pub(super) fn take_changes(&mut self, changes: &Changes) {
        let Some(checkout) = &mut self.checkout else { return };
        checkout.is_unsaved = false;
        checkout.tree.clone_from(&changes.tree);
        let last_patch = std::mem::replace(&mut checkout.patch, changes.patch.clone());
        checkout.earlier_patches.extend(last_patch);
        if let Some(files) = &changes.files {
            checkout.files.clone_from(files);
        }
    }

    pub(super) fn note_unsaved_changes(&mut self) {
        if let Some(checkout) = &mut self.checkout {
            checkout.is_unsaved = true;
        }
    }

    /// With no reply or change to stay true to, a redrive takes what the `ref` names today.
    pub(super) fn redrive_checkout(&mut self) {
        let is_unanswered = self.replies == 0;
        self.checkout.take_if(|known| is_unanswered && known.patch.is_none() && !known.is_unsaved);
    }

    /// The hide of the run's changes, unless it lacks some.
    pub fn whole_patch(&self) -> Option<&String> {
        self.checkout.as_ref().filter(|checkout| !checkout.is_unsaved)?.patch.as_ref()
    }
}
