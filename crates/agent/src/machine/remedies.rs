//! What the machine does about a request that the endpoint refused.

use std::collections::VecDeque;

use threadkeep_protocol::TurnError;

use super::model::CompactionReason;
use super::{Machine, ModelFailure, Remedy};
use crate::log::{Entry, Repair};

/// The search for the images that the endpoint will not take.
#[derive(Debug)]
pub(super) struct ImageSearch {
    /// The generation of the prompt whose images are meant.
    generation: u64,
    /// What is being tried, and then what is left to try.
    repairs: VecDeque<Repair>,
    /// What the endpoint first said.
    complaint: String,
}

impl Machine {
    /// What the next request is to leave out of the prompt. It reaches the log only if that request is answered.
    pub fn trial_repair(&self) -> Option<&Repair> {
        self.image_search()?.repairs.front()
    }

    pub(super) fn remedy(&mut self, ModelFailure { error, remedy }: ModelFailure) {
        match remedy {
            Some(Remedy::Compact { window }) => {
                self.learnt_window = window.or(self.learnt_window);
                self.progress.wants_compaction = Some(CompactionReason::Overflow);
            }
            Some(Remedy::Shrink) => {
                if !self.try_without_images(&error, true) {
                    self.progress.too_large = Some(error);
                    self.progress.wants_compaction = Some(CompactionReason::Overflow);
                }
            }
            Some(Remedy::DropImages) => {
                if !self.try_without_images(&error, false) {
                    self.fail(error);
                }
            }
            Some(Remedy::DropReasoning) if self.state.prompt.has_provider_specifics() => {
                self.append(Entry::Repaired(Repair::Encrypted));
            }
            Some(Remedy::Wait { until }) => self.wait_for_quota(until, error),
            Some(Remedy::PrepareAgain) => self.progress.context_is_current = false,
            Some(Remedy::DropReasoning) | None => self.fail(error),
        }
    }

    /// Logs what the request that was just answered had left out.
    pub(super) fn keep_what_helped(&mut self) {
        self.progress.too_large = None;
        let repair = self.trial_repair().cloned();
        if let (Some(repair), Some(search)) = (repair, self.progress.image_search.take()) {
            let what = match &repair {
                Repair::SomeImages(positions) if positions.len() > 1 => {
                    format!("{} images were", positions.len())
                }
                _ => "An image was".to_owned(),
            };
            self.warn(&format!("{what} left out of the conversation. {}", search.complaint));
            self.append(Entry::Repaired(repair));
        }
    }

    /// Moves on to the next set of images to leave out, and says whether there is one.
    fn try_without_images(&mut self, error: &TurnError, is_too_large: bool) -> bool {
        let generation = self.state.prompt.generation();
        match &mut self.progress.image_search {
            Some(search) if search.generation == generation => drop(search.repairs.pop_front()),
            search => {
                let sets = self.state.prompt.image_sets_to_try(is_too_large);
                let repairs = sets.into_iter().map(Repair::SomeImages).collect();
                *search = Some(ImageSearch { generation, repairs, complaint: error.message.clone() });
            }
        }
        self.trial_repair().is_some()
    }

    fn image_search(&self) -> Option<&ImageSearch> {
        self.progress
            .image_search
            .as_ref()
            .filter(|search| search.generation == self.state.prompt.generation())
    }
}
