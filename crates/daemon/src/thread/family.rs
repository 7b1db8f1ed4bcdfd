//! What concerns a whole tree of threads: finding its agents, stopping them, and their questions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use threadkeep_agent::Worktree;
use threadkeep_agent::log::Origin;
use threadkeep_agent::machine::Input;
use threadkeep_agent::mail::Address;
use threadkeep_protocol::{ROOT_AGENT_PATH, ThreadStatus};
use tokio_util::task::AbortOnDropHandle;

use super::effects::Reporter;
use super::{Handle, Locked, Thread, Threads, index};
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::work::tools::agents::Relatives;

impl Threads {
    /// Ends the turns and the jobs of a thread and its descendants, and waits until they have ended.
    pub fn stop_tree<'a>(self: &'a Arc<Self>, id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut thread = self.open(id).await?;
            let (handle, resources) = (thread.handle.clone(), thread.resources.clone());
            // A fault ends the turn too, and a full disk must not keep a thread from being deleted.
            let _ = thread.feed(None, [Input::Pause]).await;
            Handle::wait_for_end(thread).await;
            resources.jobs.stop_all().await;
            // The mail brings into memory whichever children had anything to stop.
            handle.mail_has_left().await;
            self.stop_trees(self.children_in_use(id)).await
        })
    }

    /// Stops the children that an idle thread has set to work from entry `since` on, and gives up its lock.
    pub async fn stop_children(self: &Arc<Self>, mut thread: Locked, since: u64) -> Result<()> {
        let children = thread.state().family.children.iter().filter(|child| child.set_to_work >= since);
        let ids: Vec<_> = children.map(|child| child.address.id.clone()).collect();
        let handle = thread.handle.clone();
        thread.feed(None, [Input::StopChildren { since }]).await?;
        drop(thread);
        handle.mail_has_left().await;
        let mut children = self.children_in_use(&handle.id);
        children.retain(|id| ids.contains(id));
        self.stop_trees(children).await
    }

    /// One that fails does not drop the others, since feeding a thread must not stop halfway.
    async fn stop_trees(self: &Arc<Self>, ids: BTreeSet<String>) -> Result<()> {
        let stops: Vec<_> = ids.iter().map(|id| self.stop_tree(id)).collect();
        join_all(stops).await.into_iter().collect()
    }

    /// The children that are in use, or have a descendant that is. A job keeps only its own thread in memory.
    fn children_in_use(&self, parent: &str) -> BTreeSet<String> {
        let mut children = BTreeSet::new();
        for handle in self.all() {
            let ancestors = handle.ancestors();
            if let Some(place) = ancestors.iter().position(|id| id == parent) {
                children.insert(ancestors.get(place + 1).unwrap_or(&handle.id).clone());
            }
        }
        children
    }
}

impl Handle {
    /// A sub-agent's events and questions go to its ancestors' clients too.
    pub(super) fn note_origin(&self, origin: &Origin) {
        if let Some(lineage) = &origin.lineage {
            let ancestors = &self.lineage.get_or_init(|| (**lineage).clone()).ancestors;
            self.subscribers.inherit(ancestors.iter().map(|id| self.threads.subscribers_of(id)).collect());
        }
    }

    /// From the root down to the parent.
    pub fn ancestors(&self) -> &[String] {
        self.lineage.get().map_or(&[], |lineage| &lineage.ancestors)
    }

    /// The id of the thread at the top of its tree.
    pub fn tree_root(&self) -> &str {
        self.ancestors().first().unwrap_or(&self.id)
    }

    /// Returns when all mail that can go has arrived. The caller must not hold the thread's lock.
    pub async fn mail_has_left(&self) {
        let _ = self.couriers.subscribe().wait_for(|couriers| couriers.is_empty()).await;
    }

    /// Whether other threads of its tree count on its staying in memory.
    pub(super) fn is_needed_by_relatives(&self) -> bool {
        // An ephemeral child would be deleted, though its parent may have more for it to do.
        if self.ephemeral && self.ancestors().last().is_some_and(|parent| self.threads.get(parent).is_some())
        {
            return true;
        }
        if self.running_children.load(Ordering::Relaxed) == 0 {
            return false;
        }
        // Its keys and its turn's budget are only in memory, and are needed when a child's question is answered.
        let waits = |other: &Handle| !self.ephemeral && matches!(other.status(), ThreadStatus::Active { .. });
        let needs_it =
            |other: &Handle| other.ancestors().contains(&self.id) && (other.is_working() || waits(other));
        self.threads.find(needs_it).is_some()
    }
}

impl Thread {
    /// A client that has joined or left this thread has done so for its descendants' questions too.
    pub(super) fn review_childrens_questions(&self, connection: &Arc<Connection>) {
        for child in self.state().family.running_children() {
            let (threads, id) = (self.handle.threads.clone(), child.address.id.clone());
            let connection = connection.clone();
            tokio::spawn(async move {
                if let Ok(mut child) = threads.open(&id).await {
                    child.review_questions(&connection);
                }
            });
        }
    }

    /// Only the latest wait has a timer, since all of a step's waits end together.
    pub(super) fn time_wait(&mut self, call: String, ms: u64) {
        let handle = Arc::downgrade(&self.handle);
        self.wait_timer = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(ms)).await;
            if let Some(handle) = handle.upgrade() {
                // Feeding a thread must not stop halfway, as this task does when the next wait begins.
                handle.tell(Input::WaitTimedOut { call });
            }
        })));
    }
}

impl Relatives for Reporter {
    fn running_elsewhere(&self) -> usize {
        let own = &self.handle;
        own.running_children.fetch_add(1, Ordering::Relaxed);
        let mut others = own.threads.all();
        others.retain(|other| other.id != own.id && other.tree_root() == own.tree_root());
        others.iter().map(|other| other.running_children.load(Ordering::Relaxed)).sum()
    }

    fn worktree_of(&self, child: &str) -> Result<Worktree> {
        let worktree = self.handle.store.summary(child)?.as_ref().and_then(index::worktree_of);
        worktree.ok_or_else(|| Error::refused("That agent has been deleted."))
    }

    fn find(&self, target: &str) -> Result<Address> {
        let own = &self.handle;
        let own_path = own.lineage.get().map_or(ROOT_AGENT_PATH, |lineage| &lineage.path);
        let parent_path = own_path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let mut agents = vec![Address { id: own.tree_root().to_owned(), path: ROOT_AGENT_PATH.to_owned() }];
        for summary in own.store.descendants(own.tree_root())? {
            agents.extend(index::agent_path(&summary).map(|path| Address { id: summary.id, path }));
        }
        let mut paths = vec![format!("{own_path}/{target}"), target.to_owned(), format!("/{target}")];
        paths.push(if target == "parent" {
            parent_path.to_owned()
        } else {
            format!("{parent_path}/{target}")
        });
        // After a revert a name may have been given again, so the newest counts.
        let by_path = |path: &String| agents.iter().rfind(|agent| agent.path == *path || agent.id == *path);
        paths.iter().find_map(by_path).cloned().ok_or_else(|| {
            let known: Vec<_> = agents.iter().map(|agent| agent.path.as_str()).collect();
            Error::refused(format!("There is no agent {target:?}. There are: {}.", known.join(", ")))
        })
    }
}
