//! Drives the machine with a random model, random clients and crashes, and checks its promises.
//!
//! `SIMULATION_SEEDS=N` runs more seeds, and `SIMULATION_SEED=N` just one.

mod access;
mod checks;
mod clients;
mod family;
mod hooks;
mod model;
mod unattended;
mod work;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::world::World;
use crate::log::Entry;

const MOVES: usize = 45;

/// A simulation whose runs cost so many times as much gets so many times fewer.
fn seeds(cost: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let count = number("SIMULATION_SEEDS").unwrap_or(2_000) / cost;
    number("SIMULATION_SEED").map_or(0..count, |seed| seed..seed + 1)
}

fn run(seed: u64) -> World {
    let mut world = World::new(seed);
    for _ in 0..MOVES {
        world.make_a_move();
    }
    world.drain();
    for length in 2..=world.log.len() {
        let mut survivor = world.cut_at(length);
        survivor.restart();
        // Running each survivor to its rest would take most of the time.
        if length % 4 == 0 { survivor.leave_alone() } else { survivor.drain() }
    }
    world.leave_alone();
    world
}

#[test]
fn the_machine_keeps_its_promises_through_a_crash_at_every_entry() {
    let seeds = seeds(1);
    let mut kinds = std::collections::HashSet::new();
    for seed in seeds.clone() {
        let world = catch_unwind(AssertUnwindSafe(|| run(seed)))
            .unwrap_or_else(|_| panic!("failed with SIMULATION_SEED={seed}"));
        kinds.extend(world.log.iter().map(|record| std::mem::discriminant::<Entry>(&record.entry)));
    }
    assert!(seeds.count() < 500 || kinds.len() >= 31, "only {} kinds of entry were reached", kinds.len());
}

#[test]
fn any_one_entry_can_be_lost() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        (0..MOVES).for_each(|_| world.make_a_move());
        world.drain();
        for lost in 0..world.log.len() as u64 {
            let records = (0..).zip(world.log.iter().cloned()).filter(|(seq, _)| *seq != lost).collect();
            let state = crate::State::replay(records, world.log.len() as u64);
            if state.calls().is_empty() {
                checks::calls_are_answered(&state, seed);
            }
        }
    }
}
