//! The other replicas' claims, as far as the journal has been read.

use std::collections::BTreeMap;

use switchyard_delivery::clock::Millis;
use switchyard_model::Offset;

use super::division::Claimant;
use super::message::{Claim, Key, Message, ReplicaId};

#[derive(Clone, Copy)]
pub(super) struct Heard {
    pub(super) offset: Offset,
    pub(super) at: Millis,
}

struct Peer {
    heard: Heard,
    sequence: u64,
    /// Sorted by key.
    claims: Vec<Claim>,
}

#[derive(Default)]
pub(super) struct Peers {
    peers: BTreeMap<ReplicaId, Peer>,
    /// The last entry that could not be read. Until it lapses, it may have claimed anything.
    unreadable: Option<Heard>,
}

impl Peers {
    pub(super) fn hear(&mut self, message: Message, heard: Heard) {
        let Message { replica, sequence, floor, mut claims } = message;
        if self.peers.get(&replica).is_some_and(|peer| peer.sequence >= sequence) {
            return;
        }
        self.retain(|earlier| earlier.offset >= floor);
        claims.sort_by_key(|claim| claim.key);
        self.peers.insert(replica, Peer { heard, sequence, claims });
    }

    pub(super) fn hear_unreadable(&mut self, heard: Heard) {
        self.unreadable = Some(heard);
    }

    pub(super) fn all_understood(&self) -> bool {
        self.unreadable.is_none()
    }

    pub(super) fn claimants(&self, key: Key) -> impl Iterator<Item = Claimant> {
        self.peers.iter().flat_map(move |(&replica, peer)| {
            let first = peer.claims.partition_point(|claim| claim.key < key);
            let claims = peer.claims[first..].iter().take_while(move |claim| claim.key == key);
            claims.map(move |&claim| (replica, claim))
        })
    }

    /// The offset of the oldest entry that still counts.
    pub(super) fn oldest(&self) -> Option<Offset> {
        let heard = self.peers.values().map(|peer| peer.heard).chain(self.unreadable);
        heard.map(|heard| heard.offset).min()
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Heard) -> bool) {
        self.peers.retain(|_, peer| keep(&peer.heard));
        self.unreadable = self.unreadable.filter(keep);
    }

    pub(super) fn heard_mut(&mut self) -> impl Iterator<Item = &mut Heard> {
        self.peers.values_mut().map(|peer| &mut peer.heard).chain(&mut self.unreadable)
    }
}
