//! Carries mail from a thread's outbox to the threads that it is for, and makes those that are new.
//!
//! A courier takes one thread's lock at a time, so parents and children never wait for each other. It may die at
//! any point: mail leaves an outbox only after it has arrived, and its receiver takes it only once.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use threadkeep_agent::log::Origin;
use threadkeep_agent::machine::Input;
use threadkeep_agent::mail::{Body, Outgoing, Spawn};
use threadkeep_protocol::{RpcError, SessionSource};
use tokio_util::sync::CancellationToken;

use super::{ForkSource, Handle, Locked, Thread};
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::new_id;
use crate::settings::{self, ClientContext, Overrides, SettingsPatch};
use crate::work::worktree;

/// After a fault such as a full disk.
const RETRY_AFTER: Duration = Duration::from_secs(2);
const THREAD_SOURCE: &str = "subagent";

/// One thread's mail for another, with what a child takes over from its parent and no log holds.
struct Delivery {
    sender: Arc<Handle>,
    batch: Vec<Outgoing>,
    context: Arc<ClientContext>,
    overrides: Overrides,
    client: Weak<Connection>,
    source: SessionSource,
    /// An interrupt of the sender must not have to wait for the set-up of a new child's worktree.
    cancel: CancellationToken,
}

impl Thread {
    /// Starts a courier for each thread that has mail to get and none on its way.
    pub(super) fn send_mail(&self) {
        for Outgoing { to, .. } in &self.state().family.outbox {
            let is_on_its_way = self.handle.couriers.borrow().contains(&to.id);
            if !is_on_its_way && self.mail_for(&to.id).next().is_some() {
                self.handle.couriers.send_if_modified(|couriers| couriers.insert(to.id.clone()));
                tokio::spawn(carry(self.handle.clone(), to.id.clone()));
            }
        }
    }

    /// The mail that can go now. After a restart, a task waits until its sender works, and so has a key to pass on.
    fn mail_for(&self, to: &str) -> impl Iterator<Item = &Outgoing> {
        let is_stopping = self.handle.threads.is_stopping.load(Ordering::Relaxed);
        let can_send = !self.stale && self.journal.unsaved_count() == 0 && !is_stopping;
        let has_worked = self.machine.has_worked();
        let waiting = self.state().family.outbox.iter().filter(move |outgoing| outgoing.to.id == to);
        waiting.take_while(move |outgoing| can_send && (has_worked || !outgoing.mail.body.starts_work()))
    }

    fn delivery_for(&self, to: &str) -> Option<Delivery> {
        let batch: Vec<_> = self.mail_for(to).cloned().collect();
        if batch.is_empty() {
            return None;
        }
        Some(Delivery {
            sender: self.handle.clone(),
            batch,
            context: self.context(),
            overrides: self.handle.overrides.lock().clone(),
            client: self.resources.turn_client.lock().clone(),
            source: self.state().origin.source.clone(),
            cancel: self.cancel.clone(),
        })
    }
}

async fn carry(sender: Arc<Handle>, to: String) {
    loop {
        let thread = sender.lock().await;
        let Some(delivery) = thread.as_ref().and_then(|thread| thread.delivery_for(&to)) else {
            // The lock is still held, so no mail can come in between.
            sender.couriers.send_if_modified(|couriers| couriers.remove(&to));
            return sender.threads.activity_changed.notify_one();
        };
        drop(thread);
        if let Err(fault) = delivery.carry_out().await {
            tracing::warn!(thread = sender.id, to, %fault, "cannot deliver mail");
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

impl Delivery {
    fn first(&self) -> &Outgoing {
        &self.batch[0]
    }

    /// Delivers at least the first mail or returns it, unless its receiver's turn had to end first.
    async fn carry_out(&self) -> Result<()> {
        let (to, number) = (self.first().to.id.clone(), self.first().mail.number);
        let receipt = match self.hand_over().await {
            Ok(Some(through)) => Input::MailDelivered { to, through },
            Ok(None) => return Ok(()),
            Err(fault) if fault.code == RpcError::INTERNAL_ERROR => return Err(fault),
            Err(refusal) => Input::MailReturned { number, why: refusal.message },
        };
        match self.sender.lock().await {
            Some(mut sender) => sender.feed(None, [receipt]).await,
            None => Ok(()),
        }
    }

    /// Returns the number of the last mail that the receiver has, if that is of this batch.
    async fn hand_over(&self) -> Result<Option<u64>> {
        let mut receiver = self.open_receiver().await?;
        let mut inputs = Vec::new();
        for Outgoing { mail, .. } in &self.batch {
            if mail.body.starts_work() && !receiver.state().archived {
                self.pass_on_context(&mut receiver);
                match Box::pin(receiver.restore_worktree()).await {
                    Ok(()) => receiver.announce_neighbour(),
                    Err(why) if inputs.is_empty() => return Err(Error::refused(why)),
                    // A refusal returns the first mail of the batch, which is not at fault.
                    Err(_) => break,
                }
            }
            if let (Body::Settings(parents), Some(lineage)) = (&mail.body, receiver.state().lineage()) {
                let settings = receiver.state().settings.inheriting(parents, lineage);
                receiver.stop_jobs_beyond(&settings).await;
            }
            inputs.push(Input::Mail { mail: mail.clone(), turn: new_id() });
        }
        let fed = receiver.feed(None, inputs).await;
        let through = receiver.state().family.last_received(&self.sender.id);
        match fed {
            Err(fault) if fault.code == RpcError::INTERNAL_ERROR => Err(fault),
            _ if through >= Some(self.first().mail.number) => Ok(through),
            Err(refusal) if !receiver.machine.is_ending() => Err(refusal),
            _ => {
                Handle::wait_for_end(receiver).await;
                Ok(None)
            }
        }
    }

    /// A child works in its parent's context, and for its parent's client.
    fn pass_on_context(&self, child: &mut Thread) {
        child.turn_config = None;
        *child.handle.context.lock() = Some(self.context.clone());
        child.handle.overrides.lock().clone_from(&self.overrides);
        child.resources.turn_client.lock().clone_from(&self.client);
    }

    async fn open_receiver(&self) -> Result<Locked> {
        let Outgoing { to, spawn, .. } = self.first();
        match spawn {
            Some(spawn) if self.sender.store.summary(&to.id)?.is_none() => Box::pin(self.create(spawn)).await,
            _ => self.sender.threads.open(&to.id).await,
        }
    }

    async fn create(&self, spawn: &Spawn) -> Result<Locked> {
        let parent = &self.sender;
        let (id, services) = (&self.first().to.id, &parent.threads.services);
        let mut turn_config = settings::resolve(
            &self.context,
            &self.overrides,
            Some(&spawn.settings),
            SettingsPatch::default(),
        )?;
        let mut left_behind = worktree::LeftBehind::new();
        if spawn.lineage.has_worktree {
            let created = worktree::create(services, id, turn_config, &self.cancel).await;
            // Trying again would not help, so the parent is told.
            (turn_config, left_behind) = created.map_err(Error::refused)?;
        }
        let fork_of = spawn.shared_entries.map(|length| ForkSource {
            store: parent.store.clone(),
            parent: parent.id.clone(),
            ephemeral: parent.ephemeral,
            length,
        });
        let origin = Origin {
            id: id.clone(),
            source: self.source.clone(),
            thread_source: Some(THREAD_SOURCE.to_owned()),
            forked_from: fork_of.is_some().then(|| parent.id.clone()),
            lineage: Some(Box::new(spawn.lineage.clone())),
        };
        let child = parent.threads.create(origin, &turn_config, parent.ephemeral, fork_of).await;
        if spawn.lineage.has_worktree {
            if child.is_ok() {
                worktree::keep(services, &turn_config).await?;
            } else {
                worktree::remove(services, &turn_config).await;
            }
        }
        let mut child = child?;
        child.tell_of_left_behind(left_behind).await?;
        Ok(child)
    }
}
