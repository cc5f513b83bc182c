//! The pool's bookkeeping. It calls no driver, and drops no [`Lane`], whose event would call one.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use super::PoolStats;
use super::lane::{Lane, Owner};

/// The most streams that a block remembers. Weights may meet any number in their life.
const MAX_LANES: usize = 64;

/// One allocation of the driver's.
pub(super) struct Block {
    pub(super) memory: usize,
    pub(super) size: usize,
    /// The stream that it was last allocated for, if any.
    pub(super) home: Option<usize>,
    /// The streams that may still have work on it.
    pub(super) lanes: Vec<Arc<Lane>>,
    /// Whether any other stream may have too, so that only a wait for the whole device frees it.
    pub(super) is_untracked: bool,
    /// The pool's time when it was freed. All work on it was queued by then.
    pub(super) freed_at: u64,
}

/// What must be waited for before an idle block is used again, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    Nothing,
    Events,
    Device,
}

impl Block {
    pub(super) fn new(memory: usize, size: usize) -> Self {
        Self {
            memory,
            size,
            home: None,
            lanes: Vec::new(),
            is_untracked: false,
            freed_at: 0,
        }
    }

    /// Its lanes, but for that of `stream`, whose own order is enough.
    pub(super) fn others(&self, stream: Option<usize>) -> impl Iterator<Item = &Arc<Lane>> + Clone {
        let lanes = self.lanes.iter();
        lanes.filter(move |lane| !stream.is_some_and(|stream| lane.is(stream)))
    }

    /// It is `None` if `stream` cannot or should not have it.
    fn wait(&self, stream: Option<usize>) -> Option<Wait> {
        let mut others = self.others(stream);
        let count = others.clone().count();
        if self.is_untracked || count == 0 {
            return Some(if self.is_untracked {
                Wait::Device
            } else {
                Wait::Nothing
            });
        }
        // Streams that share no memory must not come to wait for each other.
        let is_shared = self.home == stream || count < self.lanes.len();
        if !is_shared && !others.clone().all(|lane| lane.is_destroyed()) {
            return None;
        }
        match others.find(|lane| !lane.can_fence(self.freed_at)) {
            Some(lane) => {
                lane.is_awaited.store(true, SeqCst);
                None
            }
            None => Some(Wait::Events),
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) stats: PoolStats,
    /// The blocks in use, by address.
    live: BTreeMap<usize, Block>,
    /// The others, by size and then oldest first.
    idle: BTreeMap<usize, Vec<Block>>,
    lanes: BTreeMap<usize, Weak<Lane>>,
}

impl Ledger {
    /// Counts `size` more bytes as in use, unless that would pass the limit.
    pub(super) fn reserve(&mut self, size: usize) -> bool {
        let PoolStats {
            in_use,
            idle,
            limit,
            ..
        } = &mut self.stats;
        let held = (*in_use + *idle).checked_add(size as u64);
        let fits = held.is_some_and(|held| limit.is_none_or(|limit| held <= limit));
        *in_use += if fits { size as u64 } else { 0 };
        fits
    }

    /// Takes the idle block that `stream` can use soonest, and counts it as in use.
    pub(super) fn take(&mut self, len: usize, size: usize, stream: Option<usize>) -> Option<Block> {
        let mut best = None;
        let sized = self.idle.range(len..=size);
        for (index, block) in sized.flat_map(|(_, blocks)| blocks.iter().enumerate()) {
            let Some(wait) = block.wait(stream) else {
                continue;
            };
            if best.is_none_or(|(least, _, _)| wait < least) {
                best = Some((wait, block.size, index));
            }
            if wait == Wait::Nothing {
                break;
            }
        }
        let (_, size, index) = best?;
        self.stats.idle -= size as u64;
        self.stats.in_use += size as u64;
        Some(self.idle.get_mut(&size)?.remove(index))
    }

    pub(super) fn make_live(&mut self, block: Block) {
        self.live.insert(block.memory, block);
    }

    pub(super) fn make_idle(&mut self, block: Block) {
        self.stats.in_use -= block.size as u64;
        self.stats.idle += block.size as u64;
        self.idle.entry(block.size).or_default().push(block);
    }

    /// Returns the block instead of keeping it if only the driver can know when its work has ended.
    pub(super) fn free(&mut self, memory: usize, time: u64, waits_for_all: bool) -> Option<Block> {
        let block = self.live.remove(&memory)?;
        if block.is_untracked && !waits_for_all {
            self.stats.in_use -= block.size as u64;
            return Some(block);
        }
        self.make_idle(Block {
            freed_at: time,
            ..block
        });
        None
    }

    pub(super) fn take_idle(&mut self) -> Vec<Block> {
        self.stats.idle = 0;
        std::mem::take(&mut self.idle)
            .into_values()
            .flatten()
            .collect()
    }

    /// Forgets the work on blocks that were freed before `time`, and returns their lanes to drop.
    /// A framework's streams are forgotten only if the wait for the device `covers_all`.
    pub(super) fn finish(&mut self, time: u64, covers_all: bool) -> Vec<Arc<Lane>> {
        let mut lanes = Vec::new();
        for block in self
            .idle
            .values_mut()
            .flatten()
            .filter(|block| block.freed_at < time)
        {
            let is_done =
                |lane: &mut Arc<Lane>| covers_all || !matches!(lane.owner, Owner::Foreign);
            lanes.extend(block.lanes.extract_if(.., is_done));
            block.is_untracked = false;
        }
        lanes
    }

    pub(super) fn lose_track(&mut self, memory: usize) {
        if let Some(block) = self.live.get_mut(&memory) {
            block.is_untracked = true;
        }
    }

    /// Notes that `stream` uses the block at `address`. If that block tracks it, this returns its lane
    /// and how far into the block the address is.
    pub(super) fn note_use(
        &mut self,
        address: usize,
        stream: usize,
        default: usize,
    ) -> Option<(&Arc<Lane>, usize)> {
        let (_, block) = self.live.range_mut(..=address).next_back()?;
        if address - block.memory >= block.size {
            return None;
        }
        let index = block.lanes.iter().position(|lane| lane.is(stream));
        if index.is_none() && block.lanes.len() == MAX_LANES {
            block.is_untracked = true;
            return None;
        }
        let index = index.unwrap_or_else(|| {
            let known = self.lanes.get(&stream).and_then(Weak::upgrade);
            block.lanes.push(known.unwrap_or_else(|| {
                let owner = if stream == default {
                    Owner::Context
                } else {
                    Owner::Foreign
                };
                let lane = Lane::new(stream, owner);
                self.lanes.retain(|_, lane| lane.strong_count() > 0);
                self.lanes.insert(stream, Arc::downgrade(&lane));
                lane
            }));
            block.lanes.len() - 1
        });
        Some((&block.lanes[index], address - block.memory))
    }

    pub(super) fn add_lane(&mut self, lane: &Arc<Lane>) {
        self.lanes.insert(lane.stream, Arc::downgrade(lane));
    }

    pub(super) fn remove_lane(&mut self, lane: &Lane) {
        self.lanes.remove(&lane.stream);
    }
}
