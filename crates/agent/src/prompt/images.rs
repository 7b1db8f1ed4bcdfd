//! Leaving out the images that an endpoint refuses, and no others.
//!
//! An error seldom says which image it means. But a refused request costs nothing, so the request is tried
//! without one set of images after another, the least loss first, and only the set that worked is logged.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::Prompt;
use crate::conversation::{Part, PromptItem};

/// Each try uploads the history again.
const MAX_PARTIAL_TRIES: usize = 12;
const LEFT_OUT: &str = "[image left out]";

impl Prompt {
    /// The sets of images to try leaving out, as positions among the distinct images of the input. When the
    /// request is too large, the images that the model has seen go before those that it has not.
    pub(crate) fn image_sets_to_try(&self, is_too_large: bool) -> Vec<Vec<usize>> {
        let count = self.images(usize::MAX).len();
        let mut seen = self.images(self.answered).len();
        if seen == count {
            seen = 0;
        }
        let old: Vec<_> = (0..seen).collect();
        let new: Vec<_> = (seen..count).collect();
        let mut sets = smallest_subsets(&new);
        sets.push(new);
        sets.insert(if is_too_large { 0 } else { sets.len() }, old);
        sets.push((0..count).collect());
        let mut tried = HashSet::new();
        sets.retain(|set| !set.is_empty() && tried.insert(set.clone()));
        sets
    }

    /// Replaces the images at these positions by a note, or with `None` all images. Returns whether the
    /// endpoint had cached any of them.
    pub(super) fn leave_out_images(&mut self, positions: Option<&[usize]>) -> bool {
        let images = self.images(usize::MAX);
        let doomed: Option<Vec<Part>> = positions
            .map(|positions| positions.iter().filter_map(|at| images.get(*at).copied().cloned()).collect());
        let is_doomed =
            |part: &Part| is_image(part) && doomed.as_ref().is_none_or(|doomed| doomed.contains(part));
        let was_cached = self.images(self.answered).into_iter().any(is_doomed);

        let slots = self.input.iter_mut().chain(&mut self.readable).map(|slot| &mut slot.item);
        // One message is in several lists, and must stay one.
        let mut repaired = BTreeMap::new();
        for item in slots.chain(&mut self.request).filter(|item| item.parts().iter().any(is_doomed)) {
            let (_, new) =
                repaired.entry(Arc::as_ptr(item)).or_insert_with(|| (item.clone(), without(item, is_doomed)));
            *item = new.clone();
        }
        if was_cached {
            self.break_prefix();
        } else {
            self.generation += 1;
        }
        was_cached
    }

    /// The distinct images among the first `items` of the input.
    fn images(&self, items: usize) -> Vec<&Part> {
        let mut found = HashSet::new();
        let parts = self.items().take(items).flat_map(|item| item.parts());
        let distinct = parts.filter(|part| match *part {
            Part::Image { blob: name, .. } | Part::ImageUrl(name) => found.insert(name),
            Part::Text(_) => false,
        });
        distinct.collect()
    }
}

/// Single elements, then pairs and so on, as far as the limit goes.
fn smallest_subsets(elements: &[usize]) -> Vec<Vec<usize>> {
    let mut sets = vec![Vec::new()];
    let mut next = 0;
    while next < sets.len() && sets.len() <= MAX_PARTIAL_TRIES {
        let smaller: Vec<usize> = sets[next].clone();
        let later = elements.iter().filter(|element| smaller.last() < Some(element));
        sets.extend(later.map(|element| [&smaller[..], &[*element]].concat()));
        next += 1;
    }
    sets.truncate(MAX_PARTIAL_TRIES + 1);
    sets
}

fn is_image(part: &Part) -> bool {
    !matches!(part, Part::Text(_))
}

fn without(item: &PromptItem, is_doomed: impl Fn(&Part) -> bool) -> Arc<PromptItem> {
    let mut item = item.clone();
    if let PromptItem::Message { parts, .. } | PromptItem::Output { parts, .. } = &mut item {
        for part in parts.iter_mut().filter(|part| is_doomed(part)) {
            *part = Part::text(LEFT_OUT);
        }
    }
    Arc::new(item)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conversation::Role;

    fn showing(names: &[&str]) -> PromptItem {
        let parts = names.iter().map(|name| Part::ImageUrl((*name).to_owned())).collect();
        PromptItem::Message { role: Role::User, parts, phase: None, native: None }
    }

    #[test]
    fn the_least_loss_is_tried_first_and_the_tries_are_few() {
        let mut prompt = Prompt::default();
        assert!(prompt.image_sets_to_try(false).is_empty());
        prompt.push(showing(&["old"]));
        prompt.answered(None);
        prompt.push(showing(&["a", "old", "b", "a"]));
        assert_eq!(prompt.image_sets_to_try(false), [&[1][..], &[2], &[1, 2], &[0], &[0, 1, 2]]);
        assert_eq!(prompt.image_sets_to_try(true)[0], [0]);

        for number in 0..500 {
            prompt.push(showing(&[&number.to_string()]));
        }
        assert_eq!(prompt.image_sets_to_try(false).len(), MAX_PARTIAL_TRIES + 3);
    }
}
